// A generated kernel's arguments, as the 64-bit words that it receives on either kind of device.
#pragma once

#include <vector>

#include "braze/runtime/device.h"

namespace braze {

// Sizes are evaluated once. Only the addresses are filled in for each launch.
class ArgumentWords {
 public:
  ArgumentWords(std::span<const Argument> arguments, const SymbolValues& symbols);

  // Valid until the next call.
  long long* bind(const Bindings& bindings);

 private:
  struct Address {
    size_t word = 0;
    int base = 0;  // a buffer, or kFaults
    int64_t offset = 0;
  };
  static constexpr int kFaults = -1;

  std::vector<long long> words_;
  std::vector<Address> addresses_;
};

}  // namespace braze
