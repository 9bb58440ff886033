#include "braze/runtime/argument_words.h"

#include <algorithm>

namespace braze {

// A struct with no members still takes up a byte, so there is always a word.
ArgumentWords::ArgumentWords(std::span<const Argument> arguments, const SymbolValues& symbols)
    : words_(std::max<size_t>(arguments.size(), 1)) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& argument = arguments[i];
    if (const auto* address = std::get_if<BufferRef>(&argument)) {
      addresses_.push_back({i, address->buffer, address->offset.evaluate(symbols)});
    } else if (const auto* slot = std::get_if<FaultSlot>(&argument)) {
      addresses_.push_back({i, kFaults, slot->site * int64_t{sizeof(Fault)}});
    } else {
      words_[i] = std::get<Dim>(argument).evaluate(symbols);
    }
  }
}

long long* ArgumentWords::bind(const Bindings& bindings) {
  for (const auto& [word, base, offset] : addresses_) {
    const void* start = base == kFaults ? static_cast<void*>(bindings.faults) : bindings.buffers[base];
    words_[word] = reinterpret_cast<intptr_t>(start) + offset;
  }
  return words_.data();
}

}  // namespace braze
