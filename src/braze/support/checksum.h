// CRC-32C, which tells a damaged file from a whole one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace braze {

// Continues `before`, the checksum of the bytes that precede these.
uint32_t crc32c(std::span<const std::byte> bytes, uint32_t before = 0);

// The checksum of two pieces end to end, so that threads can take a piece each.
uint32_t crc32c_join(uint32_t first, uint32_t second, int64_t second_bytes);

}  // namespace braze
