#include "braze/support/checksum.h"

#include <array>
#include <cstring>

namespace braze {
namespace {

// A word is a polynomial over GF(2), with x^0 in its top bit.
constexpr uint32_t kModulus = 0x82F63B78;
constexpr uint32_t kOne = 0x80000000;

constexpr uint32_t times_x(uint32_t a) { return (a >> 1) ^ ((a & 1) != 0 ? kModulus : 0); }

constexpr uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (uint32_t bit = kOne; bit != 0; bit >>= 1, b = times_x(b)) product ^= (a & bit) != 0 ? b : 0;
  return product;
}

constexpr auto kByteRemainders = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) table[byte] = multiply(byte, kOne >> 8);
  return table;
}();

#ifdef __x86_64__
[[gnu::target("sse4.2")]] uint32_t crc32c_sse(std::span<const std::byte> bytes, uint32_t before) {
  uint64_t state = ~before;
  for (uint64_t word = 0; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    state = __builtin_ia32_crc32di(state, word);
  }
  return crc32c_portable(bytes, ~static_cast<uint32_t>(state));
}
#endif

}  // namespace

uint32_t crc32c(std::span<const std::byte> bytes, uint32_t before) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("sse4.2")) return crc32c_sse(bytes, before);
#endif
  return crc32c_portable(bytes, before);
}

uint32_t crc32c_portable(std::span<const std::byte> bytes, uint32_t before) {
  uint32_t state = ~before;
  for (const std::byte byte : bytes)
    state = kByteRemainders[(state ^ static_cast<uint8_t>(byte)) & 0xFF] ^ (state >> 8);
  return ~state;
}

uint32_t crc32c_join(uint32_t first, uint32_t second, int64_t second_bytes) {
  // Each later byte multiplies the first piece's remainder by x^8.
  for (uint32_t power = kOne >> 8; second_bytes != 0; second_bytes >>= 1, power = multiply(power, power)) {
    if ((second_bytes & 1) != 0) first = multiply(first, power);
  }
  return first ^ second;
}

}  // namespace braze
