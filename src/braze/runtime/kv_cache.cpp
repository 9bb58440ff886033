#include "braze/runtime/kv_cache.h"

#include <algorithm>

#include "braze/runtime/sample_inputs.h"
#include "braze/support/text.h"

namespace braze {

KvCache::KvCache(const Executable& executable, int64_t pages, int64_t most_pages)
    : device_(executable.device), plan_(executable.artifact->plan()), most_pages_(most_pages) {
  for (const State& state : plan_.states) {
    layers_.push_back(device_.reserve(bytes_of_rows(state.type, most_pages), "the KV cache"));
    addresses_.push_back(layers_.back()->get());
  }
  for (const PageKind kind : {PageKind::kGlobal, PageKind::kWindow}) resize(kind, pages);
}

void KvCache::resize(PageKind kind, int64_t pages, size_t layers) {
  const auto change = [&](void (Reservation::*how)(int64_t), int64_t count) {
    for (size_t i = 0; i < std::min(layers, layers_.size()); ++i) {
      if (page_kind(plan_, plan_.states[i]) == kind) (*layers_[i].*how)(bytes_of_rows(plan_.states[i].type, count));
    }
  };
  int64_t& present = pages_[static_cast<size_t>(kind)];
  try {
    change(&Reservation::grow, pages);
  } catch (const OutOfMemory& error) {
    change(&Reservation::shrink, present);
    throw OutOfMemory(error.shortage(), fmt::format("The whole cache would take {}. Free some, use fewer tokens, or "
                                                    "compile with --quantize.",
                                                    format_bytes(pages * page_bytes(plan_, kind))));
  }
  if (layers < layers_.size()) return;
  if (pages <= present) change(&Reservation::shrink, pages);
  present = pages;
}

void KvCache::fill_with_noise() const {
  constexpr int64_t kPatternElements = 1 << 14;
  const std::unique_ptr<Queue> queue = device_.make_queue();
  for (size_t i = 0; i < addresses_.size(); ++i) {
    const TensorType& type = plan_.states[i].type;
    const Tensor pattern = sample_inputs({.inputs = {{.type = {type.dtype, {kPatternElements}}}}}, {}).front();
    const int64_t bytes = bytes_of_rows(type, pages(page_kind(plan_, plan_.states[i])));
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
