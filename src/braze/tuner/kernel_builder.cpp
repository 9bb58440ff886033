#include "braze/tuner/kernel_builder.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "braze/support/error.h"
#include "braze/support/parallel.h"
#include "braze/support/sha256.h"
#include "braze/tuner/nvrtc_process.h"

namespace braze {
namespace {

constexpr size_t kThreadsOnOneNvrtc = 3;

}  // namespace

KernelBuilder::~KernelBuilder() {
  const std::lock_guard lock(mutex_);
  is_closing_ = true;
  changed_.notify_all();
}

void KernelBuilder::start(std::span<const KernelSource* const> sources) {
  std::list<Job> jobs;
  for (const KernelSource* source : sources) {
    if (results_.contains(source->text)) continue;
    const Tool& compiler = tool(source->toolchain);
    std::string key = sha256_of_parts({digest(*source), compiler.fingerprint, target_.name});
    auto& [text, result] = *results_.try_emplace(source->text).first;
    if (std::optional<std::string> image = cache_.read(Cache::Shelf::kBinaries, key)) {
      result.image = std::move(*image);
      ++cache_hits_;
    } else {
      result.is_pending = true;
      jobs.push_back({text, *compiler.toolchain, source->build_seconds, std::move(key), result});
      compiled_.push_back(source->toolchain);
    }
  }
  const std::lock_guard lock(mutex_);
  waiting_.splice(waiting_.end(), jobs);
  // A long build that started late would end alone, with the other cores idle.
  waiting_.sort([](const Job& a, const Job& b) { return a.seconds > b.seconds; });
  try {
    while (std::ssize(threads_) < std::min<int64_t>(resources_.jobs, kernels_compiled() - done_)) {
      const bool is_apart = resources_.is_beside_worker && threads_.size() >= kThreadsOnOneNvrtc;
      threads_.emplace_back(&KernelBuilder::serve, this, is_apart);
    }
  } catch (const std::system_error& error) {
    fail_to_start_threads(resources_.jobs, error);
  }
  changed_.notify_all();
}

void KernelBuilder::build(std::span<const KernelSource* const> sources) {
  constexpr std::chrono::milliseconds kPatience{50};
  start(sources);
  for (const KernelSource* source : sources) {
    const Result& result = results_.at(source->text);
    for (std::unique_lock lock(mutex_); result.is_pending;) {
      lock.unlock();
      report_if_busy();
      lock.lock();
      changed_.wait_for(lock, kPatience, [&] { return !result.is_pending; });
    }
  }
  report_fallbacks();
}

// Not from the building threads, since the reporter takes one call at a time.
void KernelBuilder::report_fallbacks() {
  std::unique_lock lock(mutex_);
  const std::set<std::string> reasons = fallbacks_;
  lock.unlock();
  for (const std::string& why : reasons) {
    if (reported_fallbacks_.insert(why).second)
      reporter_.note("a kernel is built in the compiler's own process, since " + why);
  }
}

bool KernelBuilder::report_if_busy() const {
  std::unique_lock lock(mutex_);
  const int64_t done = done_;
  lock.unlock();
  if (done < kernels_compiled()) reporter_.progress("building kernels", done, kernels_compiled());
  return done < kernels_compiled();
}

// A job starts as soon as the memory that it needs is free. One that needs more than there is runs alone.
void KernelBuilder::serve(bool is_apart) {
  constexpr int kNiceness = 10;
  if (resources_.is_beside_worker)
    setpriority(PRIO_PROCESS, gettid(), std::max(kNiceness, getpriority(PRIO_PROCESS, gettid())));
  NvrtcProcess process([this](std::string why) {
    const std::lock_guard lock(mutex_);
    fallbacks_.insert(std::move(why));
  });
  const auto fits = [&](const Job& job) {
    return taken_bytes_ == 0 || job.toolchain.memory_per_build() <= resources_.memory_bytes - taken_bytes_;
  };
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return is_closing_ || std::ranges::any_of(waiting_, fits); });
    if (is_closing_) return;
    const auto next = std::ranges::find_if(waiting_, fits);
    const Job job = std::move(*next);
    waiting_.erase(next);
    taken_bytes_ += job.toolchain.memory_per_build();
    lock.unlock();
    try {
      job.result.image = is_apart && !job.toolchain.library_path().empty()
                             ? process.build(job.toolchain, job.text, target_)
                             : job.toolchain.build(job.text, target_);
      cache_.write(Cache::Shelf::kBinaries, job.key, job.result.image);
    } catch (...) {
      job.result.failure = std::current_exception();
    }
    lock.lock();
    taken_bytes_ -= job.toolchain.memory_per_build();
    job.result.is_pending = false;
    ++done_;
    changed_.notify_all();
  }
}

const std::string& KernelBuilder::image(const KernelSource& source) const {
  const Result& result = results_.at(source.text);
  if (result.failure) std::rethrow_exception(result.failure);
  return result.image;
}

const KernelBuilder::Tool& KernelBuilder::tool(ToolchainKind kind) {
  if (!tools_.contains(kind)) {
    std::unique_ptr<Toolchain> toolchain = resources_.find_toolchain(kind);
    std::string fingerprint = toolchain->fingerprint(target_);
    tools_[kind] = {std::move(toolchain), std::move(fingerprint)};
  }
  return tools_.at(kind);
}

}  // namespace braze
