// Builds generated kernels: each distinct source once, and none that the cache has.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "braze/backends/toolchain.h"
#include "braze/support/free_memory.h"
#include "braze/support/progress.h"
#include "braze/tuner/cache.h"
#include "braze/tuner/source_digests.h"

namespace braze {

// What builds draw on.
struct BuildResources {
  int jobs = 1;
  int64_t memory_bytes = free_memory_bytes();
  std::function<std::unique_ptr<Toolchain>(ToolchainKind)> find_toolchain = braze::find_toolchain;
  std::span<const EmbeddedFile> headers = embedded_files();
  // A braze-worker measures meanwhile. Builds then give way to it, and may use more of its kind.
  bool is_beside_worker = false;
};

class KernelBuilder {
 public:
  KernelBuilder(const Target& target, BuildResources resources, Cache& cache, const Reporter& reporter)
      : target_(target),
        resources_(std::move(resources)),
        cache_(cache),
        reporter_(reporter),
        digests_(resources_.headers) {}
  // Waits for the builds that are under way, and drops the others.
  ~KernelBuilder();

  // Starts to build those that weren't tried yet, in parallel as far as memory allows: the longest first, and otherwise
  // in order. It fails if a compiler is missing, but not if one rejects a source.
  void start(std::span<const KernelSource* const> sources);
  // The same, and waits for these.
  void build(std::span<const KernelSource* const> sources);
  // Reports how far the builds are, and returns true, unless all have ended.
  bool report_if_busy() const;
  // Of a source that was given to build. Fails as its build did.
  const std::string& image(const KernelSource& source) const;

  // These two decide what a source is built into: its text with its headers, and its compiler with its flags.
  const std::string& digest(const KernelSource& source) { return digests_.of(source.text); }
  const std::string& fingerprint(ToolchainKind kind) { return tool(kind).fingerprint; }

  int64_t kernels_compiled() const { return std::ssize(compiled_); }
  int64_t kernels_compiled(ToolchainKind kind) const { return std::ranges::count(compiled_, kind); }
  int64_t cache_hits() const { return cache_hits_; }

 private:
  struct Tool {
    std::unique_ptr<Toolchain> toolchain;
    std::string fingerprint;
  };
  struct Result {
    std::string image;
    std::exception_ptr failure;
    bool is_pending = false;
  };
  struct Job {
    const std::string& text;
    const Toolchain& toolchain;
    int seconds;
    std::string key;
    Result& result;
  };

  const Tool& tool(ToolchainKind kind);
  void serve(bool is_apart);
  void report_fallbacks();

  const Target& target_;
  BuildResources resources_;
  Cache& cache_;
  const Reporter& reporter_;
  SourceDigests digests_;
  std::map<ToolchainKind, Tool> tools_;
  std::map<std::string, Result> results_;  // by source
  std::vector<ToolchainKind> compiled_;
  int64_t cache_hits_ = 0;
  std::set<std::string> reported_fallbacks_;

  mutable std::mutex mutex_;  // for what follows, and for a result while it is pending
  std::condition_variable changed_;
  std::list<Job> waiting_;
  std::set<std::string> fallbacks_;  // why kernels that were meant for a worker were built here
  int64_t taken_bytes_ = 0;
  int64_t done_ = 0;
  bool is_closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace braze
