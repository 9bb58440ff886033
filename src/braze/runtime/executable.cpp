#include "braze/runtime/executable.h"

#include <array>
#include <atomic>
#include <cstring>
#include <mutex>

#include "braze/plan/language_model.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// The driver copies pageable memory through its own pinned buffer with one thread, at a fraction of the bus's rate.
class UploadLane {
 public:
  void upload(Device& device, std::byte* to, std::span<const std::byte> piece, bool pins) {
    const std::lock_guard lock(mutex_);
    if (!queue_) queue_ = device.make_queue();
    if (!pins) return queue_->upload(to, piece);
    if (piece.size() > capacity_) pinned_ = device.allocate_shared(static_cast<int64_t>(capacity_ = piece.size()));
    std::ranges::copy(piece, pinned_.get());
    queue_->upload(to, {pinned_.get(), piece.size()});
  }

 private:
  std::mutex mutex_;
  Memory pinned_;
  size_t capacity_ = 0;
  std::unique_ptr<Queue> queue_;
};

// A copy even on the CPU, where a mapping would show whatever is later written to the file.
Memory copy_weights(Device& device, const Artifact& artifact) {
  constexpr int64_t kLeastPinnedBytes = 256 << 20;  // pinning is slow, and unpinning waits for the whole device
  const int64_t bytes = artifact.weight_block_bytes();
  Memory memory = device.allocate(bytes, "the weights");
  const bool pins = bytes >= kLeastPinnedBytes;
  std::array<UploadLane, 8> lanes;
  std::atomic<size_t> pieces = 0;
  artifact.read_weights(0, bytes, [&](int64_t offset, std::span<const std::byte> piece) {
    if (!device.is_gpu()) return void(std::memcpy(memory.get() + offset, piece.data(), piece.size()));
    lanes[pins ? pieces++ % lanes.size() : 0].upload(device, memory.get() + offset, piece, pins);
  });
  return memory;
}

Memory place_weights(Device& device, const Artifact& artifact) {
  try {
    return copy_weights(device, artifact);
  } catch (const OutOfMemory& error) {
    if (!artifact.plan().language_model) throw;
    const Plan& plan = artifact.plan();
    throw OutOfMemory(error.shortage(),
                      fmt::format("The KV cache takes {} more for each token. Free some, or compile with --quantize.",
                                  format_bytes(page_bytes(plan) / page_tokens(plan))));
  }
}

}  // namespace

Executable::Executable(std::shared_ptr<const Artifact> source, int ordinal)
    : artifact(std::move(source)),
      device(Device::for_plan(artifact->plan(), ordinal)),
      program(device.load(artifact->plan())),
      weights(place_weights(device, *artifact)) {}

}  // namespace braze
