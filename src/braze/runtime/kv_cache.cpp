#include "braze/runtime/kv_cache.h"

#include <algorithm>

#include "braze/plan/language_model.h"
#include "braze/runtime/sample_inputs.h"
#include "braze/support/text.h"

namespace braze {

KvCache::KvCache(const Executable& executable, int64_t pages, int64_t most_pages)
    : device_(executable.device), plan_(executable.artifact->plan()), most_pages_(most_pages) {
  for (const State& state : plan_.states) {
    layers_.push_back(device_.reserve(bytes_of_rows(state.type, most_pages), "the KV cache"));
    addresses_.push_back(layers_.back()->get());
  }
  resize(pages);
}

void KvCache::resize(int64_t pages) {
  const auto shrink_to = [&](int64_t kept) {
    for (size_t i = 0; i < layers_.size(); ++i) layers_[i]->shrink(bytes_of_rows(plan_.states[i].type, kept));
  };
  try {
    for (size_t i = 0; i < layers_.size(); ++i) layers_[i]->grow(bytes_of_rows(plan_.states[i].type, pages));
  } catch (const OutOfMemory& error) {
    shrink_to(pages_);
    throw OutOfMemory(error.shortage(), fmt::format("The whole cache would take {}. Free some, use fewer tokens, or "
                                                    "compile with --quantize.",
                                                    format_bytes(pages * page_bytes(plan_))));
  }
  if (pages < pages_) shrink_to(pages);
  pages_ = pages;
}

void KvCache::fill_with_noise() const {
  constexpr int64_t kPatternElements = 1 << 14;
  const std::unique_ptr<Queue> queue = device_.make_queue();
  for (size_t i = 0; i < addresses_.size(); ++i) {
    const TensorType& type = plan_.states[i].type;
    const Tensor pattern = sample_inputs({.inputs = {{.type = {type.dtype, {kPatternElements}}}}}, {}).front();
    const int64_t bytes = bytes_of_rows(type, pages_);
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
