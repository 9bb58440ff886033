// The .braze file: a Plan, its kernels and its weights. docs/internals/artifact-format.md has the format.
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

// Writes into `file`, for the caller to commit. `load_weight` is called once for each of the plan's weights, from up to
// `threads` threads, and each result is dropped once written. Returns the file's size.
int64_t write_artifact(AtomicFile& file, const Plan& plan, const std::function<Tensor(int)>& load_weight, int threads,
                       const Reporter& reporter);

// An artifact, checked: every byte against its checksum, and every index of its plan. The weights stay in the file, and
// are checked again whenever they are read, so a change to the file is an error, and never a change to a model.
class Artifact {
 public:
  // Gets the bytes in pieces, each with its offset in the whole, in any order and from several threads at once.
  using Sink = std::function<void(int64_t offset, std::span<const std::byte> piece)>;

  static std::shared_ptr<const Artifact> open(const std::string& path);

  const Plan& plan() const { return plan_; }
  int64_t file_bytes() const { return pieces_.back().end; }
  // The size of all the weights as one block, and where in it one of them starts.
  int64_t weight_block_bytes() const { return weight_offsets_.back(); }
  int64_t weight_offset(int weight) const { return weight_offsets_[weight]; }
  // Of that block, `bytes` from `start` on.
  void read_weights(int64_t start, int64_t bytes, const Sink& sink) const;

  // Writes a copy, atomically, and over no file but an artifact.
  void save(const std::string& path) const;

 private:
  struct Piece {
    int64_t start = 0;
    int64_t end = 0;
    uint32_t checksum = 0;
  };

  Artifact() = default;
  // Adds the pieces up to `end`, and returns the checksum of them all.
  uint32_t add_pieces(int64_t end);
  void read(int64_t start, int64_t bytes, const Sink& sink) const;

  // A small file is held whole instead, so that any number of small models use up no descriptors.
  std::unique_ptr<const ReadableFile> file_;
  std::string contents_;
  std::vector<Piece> pieces_;
  Plan plan_;
  std::vector<int64_t> weight_offsets_;
};

}  // namespace braze
