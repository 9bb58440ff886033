#include "braze/support/checksum.h"

#include <isa-l/crc.h>

#include <algorithm>

namespace braze {
namespace {

// Of polynomials over GF(2), each with x^0 in its top bit, modulo CRC-32C's.
uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1, b = (b >> 1) ^ ((b & 1) != 0 ? 0x82F63B78 : 0)) product ^= (a >> 31) * b;
  return product;
}

}  // namespace

uint32_t crc32c(std::span<const std::byte> bytes, uint32_t before) {
  constexpr size_t kMostAtOnce = 1 << 30;  // ISA-L's length is an int
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  uint32_t state = ~before;
  for (size_t done = 0; done < bytes.size(); done += kMostAtOnce) {
    state = crc32_iscsi(data + done, static_cast<int>(std::min(bytes.size() - done, kMostAtOnce)), state);
  }
#ifdef __x86_64__
  // ISA-L 2.30 leaves the wide registers in use. Intel's cores then run this thread's SSE code, and that of any thread
  // that it starts, many times as slowly.
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper");
#endif
  return ~state;
}

// ISA-L has no such function, and zlib's is for another polynomial.
uint32_t crc32c_join(uint32_t first, uint32_t second, int64_t second_bytes) {
  // Each later byte multiplies the first piece's remainder by x^8.
  for (uint32_t power = 1U << (31 - 8); second_bytes != 0; second_bytes >>= 1, power = multiply(power, power)) {
    if ((second_bytes & 1) != 0) first = multiply(first, power);
  }
  return first ^ second;
}

}  // namespace braze
