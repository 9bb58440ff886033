#include "braze/worker/referee.h"

#include "braze/runtime/timing.h"
#include "braze/support/error.h"
#include "braze/support/shared_library.h"
#include "braze/support/text.h"

#ifdef BRAZE_HAS_CUDA
#include "braze/runtime/cuda/gemm.h"
#endif

namespace braze::worker {
namespace {

using enum Event::Kind;

// Whoever then asks for the library by name gets this one.
void preload(const std::string& path) {
  if (std::string why_not; !SharedLibrary::open({path}, why_not)) fail("{}", why_not);
}

}  // namespace

// A plan, ready to launch.
struct Referee::Runner {
  size_t plan = 0;
  const Bucket* bucket = nullptr;
  std::vector<std::unique_ptr<Step>> steps;

  void launch(const Bindings& bindings, Stream stream) const {
    for (const auto& step : steps) {
      if (step) step->launch(bindings, stream);
    }
  }

  std::vector<GemmAlgorithm> algorithms() const {
    std::vector<GemmAlgorithm> found;
#ifdef BRAZE_HAS_CUDA
    for (size_t i = 0; i < steps.size(); ++i) {
      if (!std::holds_alternative<GemmCall>(bucket->launches[i].call)) continue;
      found.push_back(steps[i] ? cuda::algorithm_of(*steps[i]) : GemmAlgorithm());
    }
#endif
    return found;
  }
};

void Referee::hold(const Trial& trial) {
  suspect_.reset();
  try {
    for (const std::string& path : trial.library_paths) preload(path);
    if (!bench_) bench_.emplace(Device::for_plan(trial.plans.front(), 0));
    TrialData data(*bench_, trial);
    judge(trial, data);
  } catch (const Error& error) {
    return send(channel_, suspect_ ? Event{kFaulted, *suspect_, dropped_for("faulted", error.what())}
                                   : Event{kRefused, 0, dropped_for("the work can't be set up", error.what())});
  }
  send(channel_, Event{kFinished});
}

void Referee::judge(const Trial& trial, TrialData& data) {
  const Runner reference = load(trial, 0);
  run_once(reference, data);
  data.keep_as_expected();

  std::vector<Runner> runners;
  for (size_t plan = 1; plan < trial.plans.size(); ++plan) {
    std::optional<Verdict> dropped;
    try {
      Runner runner = load(trial, plan);
      dropped = check(runner, data);
      if (!dropped) runners.push_back(std::move(runner));
    } catch (const Error& error) {
      dropped = dropped_for("failed to run", error.what());
      bench_->run([](Stream) {});  // fails too if the device is past use
    }
    if (!dropped) continue;
    send(channel_, Event{kJudged, plan, *dropped});
    data.fill_inputs();  // it may have written anywhere
  }

  std::vector<Contender> contenders;
  for (const Runner& runner : runners) {
    contenders.emplace_back([&](Stream stream, int copy) { runner.launch(data.bind(*runner.bucket, copy), stream); });
  }
  const auto on_turn = [&](size_t contender) { announce(kRunning, runners[contender].plan); };
  const std::vector<double> times = race(*bench_->queue, contenders, {data.copies(), trial.budget_seconds, on_turn});
  for (size_t i = 0; i < runners.size(); ++i) {
    send(channel_, Event{kJudged, runners[i].plan, {times[i], runners[i].algorithms()}});
  }
}

Referee::Runner Referee::load(const Trial& trial, size_t plan) {
  announce(kLoading, plan);
  const Plan& whole = trial.plans[plan];
  const std::string key =
      join(whole.kernels, ", ", [](const Kernel& kernel) { return kernel.name; }) + join(whole.requirements.libraries);
  std::unique_ptr<Program>& program = programs_[key];
  if (!program) program = bench_->device.load(whole);
  const Bucket& bucket = bucket_of(whole);
  return {plan, &bucket, program->prepare(bucket.launches, bucket.buffers, {})};
}

void Referee::run_once(const Runner& runner, TrialData& data) {
  data.poison();
  announce(kRunning, runner.plan);
  bench_->run([&](Stream stream) { runner.launch(data.bind(*runner.bucket, 0), stream); });
}

std::optional<Verdict> Referee::check(const Runner& runner, TrialData& data) {
  run_once(runner, data);
  announce(kLoading, runner.plan);  // comparing is on the worker's time
  const std::optional<std::string> flaw = data.find_flaw();
  return flaw ? std::optional(Verdict{.why_dropped = fmt::format("is wrong ({})", *flaw)}) : std::nullopt;
}

void Referee::announce(Event::Kind kind, size_t plan) {
  suspect_ = plan;
  send(channel_, Event{kind, plan});
}

}  // namespace braze::worker
