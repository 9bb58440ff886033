#include "braze/tuner/kernel_builder.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <vector>

#include "braze/support/error.h"
#include "braze/support/parallel.h"
#include "braze/support/sha256.h"

namespace braze {

struct KernelBuilder::Job {
  const KernelSource& source;
  const Toolchain& toolchain;
  std::string key;
  Result& result;
};

namespace {

// Runs the jobs on up to `threads` threads, each as soon as the memory that it needs is free. One that needs more than
// there is runs alone.
template <class Job, class Need, class Run>
void run_within_memory(std::list<Job> waiting, int threads, int64_t memory_bytes, const Need& need, const Run& run) {
  std::mutex mutex;
  std::condition_variable freed;
  int64_t taken = 0;
  const auto fits = [&](const Job& job) { return taken == 0 || need(job) <= memory_bytes - taken; };
  const auto give_back = [&](const Job* job) {
    const std::lock_guard lock(mutex);
    taken -= need(*job);
    freed.notify_all();
  };
  parallel_for(std::ssize(waiting), threads, [&](int64_t) {
    std::unique_lock lock(mutex);
    freed.wait(lock, [&] { return std::ranges::any_of(waiting, fits); });
    const auto next = std::ranges::find_if(waiting, fits);
    const Job job = std::move(*next);
    waiting.erase(next);
    taken += need(job);
    lock.unlock();
    const std::unique_ptr<const Job, decltype(give_back)> reservation(&job, give_back);
    run(job);
  });
}

}  // namespace

void KernelBuilder::build(std::span<const KernelSource* const> sources) {
  std::list<Job> jobs;
  for (const KernelSource* source : sources) {
    if (results_.contains(source->text)) continue;
    const Tool& compiler = tool(source->toolchain);
    Job job{*source, *compiler.toolchain, sha256_of_parts({digest(*source), compiler.fingerprint, target_.name}),
            results_[source->text]};
    if (std::optional<std::string> image = cache_.read(Cache::Shelf::kBinaries, job.key)) {
      job.result.image = std::move(*image);
      ++cache_hits_;
    } else {
      jobs.push_back(std::move(job));
    }
  }
  if (jobs.empty()) return;
  // A long build that started late would end alone, with the other cores idle.
  jobs.sort([](const Job& a, const Job& b) { return a.source.build_seconds > b.source.build_seconds; });

  const int64_t total = std::ssize(jobs);
  std::mutex mutex;
  int64_t done = 0;
  reporter_.progress("building kernels", done, total);
  const auto memory_for = [](const Job& job) { return job.toolchain.memory_per_build(); };
  run_within_memory(std::move(jobs), resources_.jobs, resources_.memory_bytes, memory_for, [&](const Job& job) {
    try {
      job.result.image = job.toolchain.build(job.source.text, target_);
      cache_.write(Cache::Shelf::kBinaries, job.key, job.result.image);
    } catch (const Error&) {
      job.result.failure = std::current_exception();
    }
    const std::lock_guard lock(mutex);
    compiled_.push_back(job.source.toolchain);
    reporter_.progress("building kernels", ++done, total);
  });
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
