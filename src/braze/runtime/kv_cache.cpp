#include "braze/runtime/kv_cache.h"

#include <algorithm>

#include "braze/plan/language_model.h"
#include "braze/runtime/sample_inputs.h"
#include "braze/support/arithmetic.h"

namespace braze {

KvCache::KvCache(const Executable& executable, int64_t sequences)
    : device_(executable.device), plan_(executable.artifact->plan()), sequences_(sequences) {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  for (const State& state : plan_.states) {
    offsets.push_back(bytes);
    bytes = checked_add(bytes, round_up(bytes_of_rows(state.type, sequences), kArenaAlignment));
  }
  const std::string tokens =
      plan_.language_model ? fmt::format(" of {} tokens", plan_.language_model->max_context) : "";
  try {
    memory_ = device_.allocate(
        bytes, fmt::format("the KV cache of {} sequence{}{}", sequences, sequences == 1 ? "" : "s", tokens));
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(error.shortage(),
                      "Free some, or compile with a lower --max-context or --max-sequences, or with --quantize.");
  }
  for (const int64_t offset : offsets) addresses_.push_back(memory_.get() + offset);
}

void KvCache::fill_with_noise() const {
  constexpr int64_t kPatternElements = 1 << 14;
  const std::unique_ptr<Queue> queue = device_.make_queue();
  for (size_t i = 0; i < addresses_.size(); ++i) {
    const TensorType& type = plan_.states[i].type;
    const Tensor pattern = sample_inputs({.inputs = {{.type = {type.dtype, {kPatternElements}}}}}, {}).front();
    const int64_t bytes = bytes_of_rows(type, sequences_);
    queue->submit(queue->own_stream(), [&](Stream stream) {
      int64_t filled = std::min(bytes, pattern.byte_size());
      queue->copy(addresses_[i], pattern.data(), filled, Queue::Direction::kToDevice, stream);
      for (; filled < bytes; filled *= 2) {
        queue->copy(addresses_[i] + filled, addresses_[i], std::min(filled, bytes - filled),
                    Queue::Direction::kWithinDevice, stream);
      }
    });
    queue->synchronize();
  }
}

}  // namespace braze
