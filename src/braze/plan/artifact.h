// The .braze file: a Plan, its kernels and its weights. docs/artifact.md has the format.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "braze/plan/plan.h"
#include "braze/support/file.h"
#include "braze/support/progress.h"
#include "braze/support/tensor.h"

namespace braze {

// Writes into `file`, and commits it. `load_weight` is called once for each of the plan's weights, from up to
// `threads` threads, and each result is dropped once written. Returns the file's size.
int64_t write_artifact(AtomicFile& file, const Plan& plan, const std::function<Tensor(int)>& load_weight, int threads,
                       const Reporter& reporter);

// An artifact, mapped and checked: every byte against its checksum, and every index of its plan.
class Artifact {
 public:
  static std::shared_ptr<const Artifact> open(const std::string& path);

  const Plan& plan() const { return plan_; }
  int64_t file_bytes() const { return std::ssize(file_->bytes()); }
  // All the weights as one block, and where in it one of them starts.
  std::span<const std::byte> weights() const { return weights_; }
  int64_t weight_offset(int weight) const { return weight_offsets_[weight]; }
  // Drops the weights from this process's resident set, once a GPU has its copy.
  void release_weights() const { file_->release(weights_); }

  // Writes a copy, atomically.
  void save(const std::string& path) const;

 private:
  Artifact() = default;
  std::shared_ptr<const MappedFile> file_;
  Plan plan_;
  std::span<const std::byte> weights_;
  std::vector<int64_t> weight_offsets_;
};

}  // namespace braze
