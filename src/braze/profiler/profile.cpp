#include "braze/profiler/profile.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "braze/profiler/report.h"
#include "braze/profiler/tracers.h"
#include "braze/support/error.h"
#include "braze/support/locks.h"
#include "braze/support/text.h"

namespace braze {
namespace {

void check_method(std::string_view method, const Device& device) {
  if (method != "auto" && method != "cupti" && method != "events") {
    fail("unknown method {}. Choose one of auto, cupti, events.", in_quotes(method));
  }
  if (method != "auto" && !device.is_gpu()) {
    fail("the method {} times a GPU, and this model is for the CPU. Leave the method at auto.", method);
  }
}

// Sets the unprofiled time and the method. That time comes first, while no tracer has touched the process.
Trace trace_run(TimedRun& run, [[maybe_unused]] std::string_view method, Profile& profile) {
#ifdef BRAZE_HAS_CUDA
  if (run.device().is_gpu()) {
    cuda::drain(run.device());
    profile.unprofiled = run.time();
    if (method != "events") {
      profile.method = "cupti";
      std::string why_not;
      if (std::optional<Trace> trace = cuda::trace_with_cupti(run, why_not)) return *std::move(trace);
      if (method == "cupti") fail("can't profile with CUPTI: {}. Use the method events.", why_not);
      profile.notes.push_back(fmt::format("CUPTI was not used: {}.", why_not));
    }
    profile.method = "events";
    return cuda::trace_with_events(run);
  }
#endif
  profile.unprofiled = run.time();
  profile.method = "clock";
  return trace_with_clock(run);
}

ProfiledLaunch describe(const Launch& launch, const LaunchTime& time, const Plan& plan, const TimedRun& run) {
  ProfiledLaunch described{launch.name, launch.backend, launch.reason};
  for (const int node : launch.nodes) described.nodes.push_back(plan.source_nodes[node]);
  if (!launch.writes.empty()) {
    const auto* gemm = std::get_if<GemmCall>(&launch.call);
    const TensorType& type =
        run.bucket().buffers[gemm != nullptr ? gemm->result.data.buffer : launch.writes.front()].type;
    described.result = fmt::format("{}[{}]", name_of(type.dtype), join(evaluate(type.shape, run.symbols())));
  }
  described.cost.unit = unit_for(launch, run.bucket(), run.device().is_gpu());
  if (time.activities == 0) return described;
  described.cost.microseconds = time.own();
  described.cost.flops = static_cast<double>(launch.flops.evaluate(run.symbols()));
  described.cost.bytes = static_cast<double>(launch.bytes.evaluate(run.symbols()));
  return described;
}

// A plan counts attention's work among the new tokens alone, since only a run knows how many are cached.
void add_cached_work(const TimedInputs& timed, const Launch& launch, const Plan& plan, const Bucket& bucket,
                     Cost& cost) {
  const auto state =
      std::ranges::find(launch.reads, Buffer::Space::kState, [&](int buffer) { return bucket.buffers[buffer].space; });
  if (state == launch.reads.end() || !is_product(launch)) return;
  const TensorType& type = bucket.buffers[*state].type;
  const int64_t token_bytes = bytes_of_rows(type, timed.sequences) / type.shape.at(3).value();
  const int64_t new_tokens = timed.new_tokens;
  const int64_t window = plan.states[bucket.buffers[*state].index].window.value_or(kMaxExtent);
  int64_t seen = 0;
  int64_t counted = 0;
  for (int64_t token = 1; token <= new_tokens; ++token) {
    seen += std::min(timed.cached + token, window);
    counted += std::min(token, window);
  }
  if (!is_paged(*plan.language_model)) counted = new_tokens * (std::min(new_tokens, window) + 1) / 2;
  cost.bytes += static_cast<double>(token_bytes * std::min(timed.cached, window - 1));
  cost.flops *= static_cast<double>(seen) / static_cast<double>(counted);
}

void note_distortion(Profile& profile, int64_t launches) {
  constexpr double kTolerance = 0.05;
  const Timeline& timeline = profile.timeline;
  const double added = timeline.total() - profile.unprofiled.median;
  if (profile.method == "events") {
    profile.notes.push_back(fmt::format(
        "Events keep launches from overlapping, and take time: here they add {} to the run, {} a launch. The gaps, {} "
        "in all, are what events measure with nothing between them. The rest is in the launches' times.",
        format_time(added), format_time(added / static_cast<double>(launches)), format_time(timeline.gaps)));
  } else if (std::abs(added) > kTolerance * profile.unprofiled.median) {
    profile.notes.push_back(fmt::format(
        "The total is more than {:.0f}% from the unprofiled time, whose samples ran from {} to {}. Tracing weighs on "
        "very short launches, and other work or a changing clock on any.",
        100 * kTolerance, format_time(profile.unprofiled.fastest), format_time(profile.unprofiled.slowest)));
  }
}

}  // namespace

Rates rates_of(const Cost& cost, const Limits& limits) {
  if (cost.microseconds <= 0) return {};
  const double bytes = cost.bytes / cost.microseconds * 1e6;
  const double flops = cost.flops / cost.microseconds * 1e6;
  const auto part = [](double rate, double limit) { return limit > 0 ? std::optional(rate / limit) : std::nullopt; };
  return {bytes, flops, part(bytes, limits.bytes_per_second), part(flops, limits.flops_on(cost.unit))};
}

Profile profile_model(const Model& model, const TimedInputs& timed, int ordinal, std::string_view method) {
  check_method(method, model.device());
  // Two at once would each time the other.
  static constinit CallMutex mutex("the profiler");
  const std::lock_guard lock(mutex);

  const Plan& plan = model.artifact().plan();
  TimedRun run(model, timed);
  if (run.launches() == 0) fail("at this shape the model launches nothing. Profile it on inputs that aren't empty.");
  Profile profile{.target = plan.target,
                  .device = device_name(model.device(), ordinal),
                  .dims = timed.name.empty() ? run.symbols() : timed.dims};
  Trace trace = trace_run(run, method, profile);
  std::string why_not;
  profile.limits = model.device().is_gpu() ? gpu_limits(find_gpu(ordinal, why_not).value()) : measure_cpu_limits(plan);

  const std::vector<Launch>& launches = run.bucket().launches;
  profile.timeline = make_timeline(trace.replays, static_cast<int>(launches.size()));
  for (int i = 0; i < std::ssize(launches); ++i) {
    profile.launches.push_back(describe(launches[i], profile.timeline.launches[i], plan, run));
    if (timed.cached > 0) add_cached_work(timed, launches[i], plan, run.bucket(), profile.launches.back().cost);
    profile.launches.back().kernels = std::move(trace.kernels[i]);
  }
  group_launches(profile);
  if (timed.sequences != 0) {
    profile.notes.push_back(
        fmt::format("This is {} without the sampler, with {} tokens cached.", timed.name, timed.cached));
  }
  note_distortion(profile, run.launches());
  return profile;
}

}  // namespace braze
