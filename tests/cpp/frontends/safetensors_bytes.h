// For tests that write safetensors files by hand.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace braze {

inline std::string safetensors_bytes(std::string_view header, std::string_view data = {}) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(data);
}

}  // namespace braze
