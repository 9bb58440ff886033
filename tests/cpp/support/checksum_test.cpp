#include "braze/support/checksum.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>
#include <vector>

#include "braze/support/file.h"

namespace braze {
namespace {

TEST(Checksum, MatchesThePublishedValues) {
  EXPECT_EQ(crc32c({}), 0U);
  EXPECT_EQ(crc32c(bytes_of("123456789")), 0xE3069283U);
  EXPECT_EQ(crc32c(std::vector<std::byte>(32)), 0x8A9136AAU);
}

TEST(Checksum, IsTheSameHoweverTheBytesAreSplit) {
  std::mt19937 random(1);
  std::vector<std::byte> bytes(301);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  const uint32_t whole = crc32c(bytes);
  for (size_t cut = 0; cut <= bytes.size(); ++cut) {
    const auto first = std::span(bytes).first(cut);
    const auto second = std::span(bytes).subspan(cut);
    EXPECT_EQ(crc32c(second, crc32c(first)), whole);
    EXPECT_EQ(crc32c_join(crc32c(first), crc32c(second), std::ssize(second)), whole);
  }
}

TEST(Checksum, TakesMoreBytesThanAnIntCounts) {
  constexpr size_t kHalf = (size_t{1} << 30) + 5;
  void* pages = mmap(nullptr, 2 * kHalf, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  const std::span bytes(static_cast<std::byte*>(pages), 2 * kHalf);
  bytes.front() = bytes.back() = std::byte{1};
  EXPECT_EQ(crc32c(bytes), crc32c_join(crc32c(bytes.first(kHalf)), crc32c(bytes.last(kHalf)), kHalf));
  munmap(pages, bytes.size());
}

}  // namespace
}  // namespace braze
