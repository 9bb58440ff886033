#include "braze/tuner/worker.h"

#include <csignal>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/own_folder.h"
#include "braze/support/process.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using Clock = std::chrono::steady_clock;
using enum Event::Kind;

// Starting CUDA, or reading cuBLASLt from a cold disk, takes long through no fault of a candidate's.
constexpr std::chrono::seconds kLoadingTime{120};

Measurement ended_by(int signal) {
  if (signal == 0) return {.why_dropped = "ended the worker", .is_lasting = false};
  const bool is_from_outside = signal == SIGKILL || signal == SIGTERM || signal == SIGHUP;
  return {.why_dropped = fmt::format("crashed ({})", strsignal(signal)), .is_lasting = !is_from_outside};
}

}  // namespace

std::string find_worker() {
  if (const std::string chosen = environment_variable("BRAZE_WORKER"); !chosen.empty()) {
    const std::optional<std::string> path = find_program(chosen);
    if (!path) fail("BRAZE_WORKER names {}, which is not a program. Correct it or unset it.", in_quotes(chosen));
    return *path;
  }
  const std::filesystem::path folder = own_folder();
  // In the build folder, the Python module and the tests are two levels down.
  for (const std::filesystem::path& place : {folder, folder / "../../bin", std::filesystem::path()}) {
    if (const std::optional<std::string> path = find_program((place / "braze-worker").lexically_normal())) return *path;
  }
  fail(
      "kernels are measured by the program braze-worker, which is neither in {} nor on the PATH. Set BRAZE_WORKER to "
      "it, or use --tune off.",
      in_quotes(folder.string()));
}

void start_worker(std::optional<ChildProcess>& process, std::vector<std::string> arguments) {
  const std::string program = find_worker();
  arguments.insert(arguments.begin(), program);
  if (process.emplace(arguments).channel().receive(Clock::now() + kLoadingTime) == worker_greeting()) return;
  process.reset();
  fail("{} is not the worker of this version of Braze. Build or install it again, or set BRAZE_WORKER.",
       in_quotes(program));
}

MeasureResult Worker::measure(MeasureRequest request, Duration patience) {
  MeasureResult result{std::vector<Measurement>(request.plans.size() - 1)};
  std::vector<size_t> places(result.measurements.size());  // in the result, of the plans still in the request
  std::iota(places.begin(), places.end(), 0);
  while (!places.empty()) {
    if (!process_) start_worker(process_);
    send(process_->channel(), request);
    std::vector<std::optional<Measurement>> measurements(request.plans.size());
    const Event last = follow(patience, measurements);
    if (last.kind != kFinished) process_.reset();
    if (last.kind == kRefused) return {.why_refused = last.measurement.why_dropped};
    if (last.kind == kFaulted) measurements[last.plan] = last.measurement;
    if (measurements.front()) return {.why_refused = "the reference " + measurements.front()->why_dropped};
    for (auto i = std::ssize(places); i-- > 0;) {
      if (!measurements[i + 1]) continue;
      result.measurements[places[i]] = std::move(*measurements[i + 1]);
      places.erase(places.begin() + i);
      request.plans.erase(request.plans.begin() + i + 1);
    }
    BRAZE_ASSERT(last.kind == kFaulted || places.empty());
  }
  return result;
}

Event Worker::follow(Duration patience, std::vector<std::optional<Measurement>>& measurements) {
  std::optional<size_t> suspect;
  for (Duration limit = kLoadingTime;;) {
    const Clock::time_point deadline = Clock::now() + limit;
    std::optional<Event> event = receive_event(process_->channel(), deadline);
    if (!event) {
      const Measurement hung{.why_dropped = fmt::format("hung (no end after {} s)", limit / std::chrono::seconds(1))};
      const Measurement measurement = Clock::now() >= deadline ? hung : ended_by(process_->stop());
      if (suspect) return {kFaulted, *suspect, measurement};
      return {kRefused, 0, {.why_dropped = "preparing the data " + measurement.why_dropped}};
    }
    if (event->kind == kMeasured) {
      measurements.at(event->plan) = std::move(event->measurement);
    } else if (event->kind == kLoading || event->kind == kRunning) {
      suspect = event->plan;
    } else {
      return std::move(*event);
    }
    limit = event->kind == kRunning ? patience : kLoadingTime;
  }
}

}  // namespace braze
