#include "braze/passes/packed_tensors.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "braze/support/arithmetic.h"
#include "passes/unpack_codes.h"

namespace braze {
namespace {

TEST(PackedTensors, CodesSurviveTheRoundTrip) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 60; ++trial) {
    const int bits = trial % 2 == 0 ? 4 : 8;
    const auto channels = static_cast<int64_t>(1 + random() % 50);
    const auto depth = static_cast<int64_t>(1 + random() % 300);
    Tensor codes(DType::kU8, {channels, depth});
    std::generate_n(codes.mutable_data<uint8_t>(), codes.size(), [&] { return random() % (1U << bits); });
    const Tensor packed = pack_codes(Constant::from_tensor(codes), bits)->load();
    EXPECT_EQ(packed.byte_size(), round_up(channels, 16) * round_up(depth, 128) * bits / 8);
    EXPECT_TRUE(std::ranges::equal(unpack_codes(packed, bits, channels, depth).bytes(), codes.bytes())) << trial;
  }
}

TEST(PackedTensors, PaddingHoldsTheMiddleCode) {
  const Tensor one = Tensor::from_integers(DType::kU8, {1, 1}, std::vector<int64_t>{3});
  const Tensor padded = unpack_codes(pack_codes(Constant::from_tensor(one), 4)->load(), 4, 16, 128);
  EXPECT_EQ(padded.integer_at(0), 3);
  EXPECT_EQ(std::ranges::count(padded.bytes(), std::byte{8}), padded.size() - 1);
}

TEST(PackedTensors, GroupsShrinkToASizeThatKernelsTake) {
  EXPECT_EQ(packed_group(32, 1000), 32);
  EXPECT_EQ(packed_group(48, 1000), 16);
  EXPECT_EQ(packed_group(192, 1000), 64);
  EXPECT_EQ(packed_group(384, 1000), 384);
  EXPECT_EQ(packed_group(1000, 1000), 1024);
  EXPECT_EQ(packed_group(24, 1000), std::nullopt);
}

TEST(PackedTensors, EachElementKeepsItsScaleAndPaddingHasNone) {
  constexpr int64_t kChannels = 19;
  constexpr int64_t kDepth = 300;
  for (const int64_t group : {16, 48, 192, 256, 300}) {
    const int64_t groups = ceil_divide(kDepth, group);
    Tensor scales(DType::kF32, {kChannels, groups});
    std::iota(scales.mutable_data<float>(), scales.mutable_data<float>() + scales.size(), 1.0F);
    const Tensor packed = pack_groups(Constant::from_tensor(scales), group, kDepth)->load();
    const int64_t step = packed_group(group, kDepth).value_or(1);
    ASSERT_EQ(packed.extents(), (Extents{ceil_divide(384, step), 32}));
    for (int64_t k = 0; k < 384; ++k) {
      for (int64_t channel = 0; channel < 32; ++channel) {
        const bool is_padding = channel >= kChannels || k / step * step >= kDepth;
        const int64_t own = channel * groups + std::min(k, kDepth - 1) / group;
        ASSERT_EQ(packed.double_at(k / step * 32 + channel), is_padding ? 0 : scales.double_at(own)) << group;
      }
    }
  }
}

}  // namespace
}  // namespace braze
