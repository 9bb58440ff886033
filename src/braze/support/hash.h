// Hashing for in-memory tables.
#pragma once

#include <cstdint>
#include <string_view>

namespace braze {

// The same on every machine and run, so anything ordered by it is reproducible.
constexpr uint64_t hash_combine(uint64_t seed, uint64_t value) {
  uint64_t mixed = (seed ^ value) * 0x9E3779B97F4A7C15ULL + (seed << 7);
  mixed = (mixed ^ (mixed >> 32)) * 0xD6E8FEB86659FD93ULL;
  return mixed ^ (mixed >> 29);
}

constexpr uint64_t hash_text(uint64_t seed, std::string_view text) {
  for (const char c : text) seed = hash_combine(seed + 1, static_cast<unsigned char>(c));
  return seed;
}

}  // namespace braze
