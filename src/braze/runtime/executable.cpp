#include "braze/runtime/executable.h"

#include <cstring>
#include <mutex>

#include "braze/plan/language_model.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// A copy even on the CPU, where a mapping would show whatever is later written to the file.
Memory copy_weights(Device& device, const Artifact& artifact) {
  Memory memory = device.allocate(artifact.weight_block_bytes(), "the weights");
  const std::unique_ptr<Queue> queue = device.make_queue();
  std::mutex mutex;
  artifact.read_weights(0, artifact.weight_block_bytes(), [&](int64_t offset, std::span<const std::byte> piece) {
    if (!device.is_gpu()) return void(std::memcpy(memory.get() + offset, piece.data(), piece.size()));
    const std::lock_guard lock(mutex);
    queue->upload(memory.get() + offset, piece);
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
