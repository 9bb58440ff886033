#include "braze/worker/measurer.h"

#include <cstdlib>
#include <map>

#include "braze/runtime/timing.h"
#include "braze/support/error.h"
#include "braze/support/shared_library.h"
#include "braze/support/text.h"
#include "braze/worker/measurement_data.h"

#ifdef BRAZE_HAS_CUDA
#include "braze/runtime/cuda/gemm.h"
#endif

namespace braze::worker {
namespace {

using enum Event::Kind;

// A plan, ready to launch.
struct Runner {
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

class Measurer {
 public:
  explicit Measurer(const Channel& channel) : channel_(channel) {}

  void measure(const MeasureRequest& request) {
    suspect_.reset();
    try {
      // Whoever then asks for a library by name gets this one.
      for (const std::string& path : request.library_paths) SharedLibrary::open({path}, "{}");
      if (!bench_) bench_.emplace(Device::for_plan(request.plans.front(), request.ordinal));
      MeasurementData data(*bench_, request);
      check_and_time(request, data);
    } catch (const Error& error) {
      return send(channel_, suspect_ ? Event{kFaulted, *suspect_, dropped_for("faulted", error.what())}
                                     : Event{kRefused, 0, dropped_for("the work can't be set up", error.what())});
    }
    send(channel_, Event{kFinished});
  }

 private:
  void check_and_time(const MeasureRequest& request, MeasurementData& data) {
    const Runner reference = load(request, 0);
    run_once(reference, data);
    data.keep_as_expected();

    std::vector<Runner> runners;
    for (size_t plan = 1; plan < request.plans.size(); ++plan) {
      std::optional<Measurement> dropped;
      try {
        Runner runner = load(request, plan);
        dropped = check(runner, data);
        if (!dropped) runners.push_back(std::move(runner));
      } catch (const Error& error) {
        dropped = dropped_for("failed to run", error.what());
        bench_->run([](Stream) {});  // fails too if the device is past use
      }
      if (!dropped) continue;
      send(channel_, Event{kMeasured, plan, *dropped});
      data.fill_inputs();  // it may have written anywhere
    }

    std::vector<Alternative> alternatives;
    for (const Runner& runner : runners) {
      alternatives.emplace_back(
          [&](Stream stream, int copy) { runner.launch(data.bind(*runner.bucket, copy), stream); });
    }
    const auto on_turn = [&](size_t turn) { announce(kRunning, runners[turn].plan); };
    const std::vector<double> times =
        measure_in_turns(*bench_->queue, alternatives, {data.copies(), request.budget_seconds, on_turn});
    for (size_t i = 0; i < runners.size(); ++i) {
      send(channel_, Event{kMeasured, runners[i].plan, {times[i], runners[i].algorithms()}});
    }
  }

  Runner load(const MeasureRequest& request, size_t plan) {
    announce(kLoading, plan);
    const Plan& whole = request.plans[plan];
    const std::string key = join(whole.kernels, ", ", [](const Kernel& kernel) { return kernel.name; }) +
                            join(whole.requirements.libraries);
    std::unique_ptr<Program>& program = programs_[key];
    if (!program) program = bench_->device.load(whole);
    const Bucket& bucket = bucket_of(whole);
    return {plan, &bucket, program->prepare(bucket.launches, bucket.buffers, {})};
  }

  void run_once(const Runner& runner, MeasurementData& data) {
    data.poison();
    announce(kRunning, runner.plan);
    bench_->run([&](Stream stream) { runner.launch(data.bind(*runner.bucket, 0), stream); });
  }

  std::optional<Measurement> check(const Runner& runner, MeasurementData& data) {
    run_once(runner, data);
    announce(kLoading, runner.plan);  // comparing is on the worker's time
    const std::optional<std::string> flaw = data.find_flaw();
    return flaw ? std::optional(Measurement{.why_dropped = fmt::format("is wrong ({})", *flaw)}) : std::nullopt;
  }

  void announce(Event::Kind kind, size_t plan) {
    suspect_ = plan;
    send(channel_, Event{kind, plan});
  }

  const Channel& channel_;
  std::optional<Workbench> bench_;
  // Most kernels come again in another bucket, and a library of CUTLASS's is slow to load.
  std::map<std::string, std::unique_ptr<Program>> programs_;
  std::optional<size_t> suspect_;
};

}  // namespace

void serve(const Channel& channel) {
  channel.send(worker_greeting());
  Measurer measurer(channel);
  while (const std::optional<MeasureRequest> request = receive_request(channel)) measurer.measure(*request);
  std::_Exit(0);  // unloading kernels one by one would gain nothing
}

}  // namespace braze::worker
