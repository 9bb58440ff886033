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

Verdict ended_by(int signal) {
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

void Worker::start() {
  const std::string program = find_worker();
  if (process_.emplace(std::vector{program}).channel().receive(Clock::now() + kLoadingTime) == worker_greeting())
    return;
  process_.reset();
  fail("{} is not the worker of this version of Braze. Build or install it again, or set BRAZE_WORKER.",
       in_quotes(program));
}

TrialResult Worker::hold(Trial trial, Duration patience) {
  TrialResult result{std::vector<Verdict>(trial.plans.size() - 1)};
  std::vector<size_t> places(result.verdicts.size());  // in the result, of the plans still in the trial
  std::iota(places.begin(), places.end(), 0);
  while (!places.empty()) {
    if (!process_) start();
    send(process_->channel(), trial);
    std::vector<std::optional<Verdict>> verdicts(trial.plans.size());
    const Event last = follow(patience, verdicts);
    if (last.kind != kFinished) process_.reset();
    if (last.kind == kRefused) return {.why_refused = last.verdict.why_dropped};
    if (last.kind == kFaulted) verdicts[last.plan] = last.verdict;
    if (verdicts.front()) return {.why_refused = "the reference " + verdicts.front()->why_dropped};
    for (auto i = std::ssize(places); i-- > 0;) {
      if (!verdicts[i + 1]) continue;
      result.verdicts[places[i]] = std::move(*verdicts[i + 1]);
      places.erase(places.begin() + i);
      trial.plans.erase(trial.plans.begin() + i + 1);
    }
    BRAZE_ASSERT(last.kind == kFaulted || places.empty());
  }
  return result;
}

Event Worker::follow(Duration patience, std::vector<std::optional<Verdict>>& verdicts) {
  std::optional<size_t> suspect;
  for (Duration limit = kLoadingTime;;) {
    const Clock::time_point deadline = Clock::now() + limit;
    std::optional<Event> event = receive_event(process_->channel(), deadline);
    if (!event) {
      const Verdict hung{.why_dropped = fmt::format("hung (no end after {} s)", limit / std::chrono::seconds(1))};
      const Verdict verdict = Clock::now() >= deadline ? hung : ended_by(process_->stop());
      if (suspect) return {kFaulted, *suspect, verdict};
      return {kRefused, 0, {.why_dropped = "preparing the data " + verdict.why_dropped}};
    }
    if (event->kind == kJudged) {
      verdicts.at(event->plan) = std::move(event->verdict);
    } else if (event->kind == kLoading || event->kind == kRunning) {
      suspect = event->plan;
    } else {
      return std::move(*event);
    }
    limit = event->kind == kRunning ? patience : kLoadingTime;
  }
}

}  // namespace braze
