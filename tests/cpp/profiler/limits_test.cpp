#include "braze/profiler/limits.h"

#include <gtest/gtest.h>

namespace braze {
namespace {

GpuInfo card(const char* name, int capability, int sm_count, int megahertz, int memory_megahertz, int bus_bits) {
  return {.name = name,
          .compute_capability = capability,
          .sm_count = sm_count,
          .clock_khz = 1000 * megahertz,
          .memory_clock_khz = 1000 * memory_megahertz,
          .memory_bus_bits = bus_bits};
}

TEST(Limits, FollowFromTheCardsAttributes) {
  const Limits a100 = gpu_limits(card("NVIDIA A100-SXM4-80GB", 80, 108, 1410, 1593, 5120));
  EXPECT_NEAR(a100.bytes_per_second, 2039e9, 1e9);
  EXPECT_NEAR(a100.flops_on(Unit::kTensor), 312e12, 1e12);
  EXPECT_NEAR(a100.flops_on(Unit::kF32), 19.5e12, 0.1e12);
  const Limits h100 = gpu_limits(card("NVIDIA H100 80GB HBM3", 90, 132, 1980, 2619, 5120));
  EXPECT_NEAR(h100.bytes_per_second, 3352e9, 1e9);
  EXPECT_NEAR(h100.flops_on(Unit::kF32), 67e12, 0.2e12);
  EXPECT_NEAR(h100.flops_on(Unit::kTensor), 1070e12, 1e12);
  EXPECT_NEAR(h100.flops_on(Unit::kTensorFp8), 2141e12, 1e12);
  EXPECT_NEAR(h100.flops_on(Unit::kTensorF32), 178e12, 1e12);
  const Limits geforce = gpu_limits(card("NVIDIA GeForce RTX 4090", 89, 128, 2520, 10501, 384));
  EXPECT_NEAR(geforce.bytes_per_second, 1008e9, 1e9);
  EXPECT_NEAR(geforce.flops_on(Unit::kTensor), 165e12, 1e12);
}

TEST(Limits, AnUnknownArchitectureHasNoFlopLimit) {
  const Limits limits = gpu_limits(card("A later card", 130, 16, 1300, 3200, 256));
  EXPECT_GT(limits.bytes_per_second, 0);
  EXPECT_EQ(limits.flops_on(Unit::kTensor), 0);
  EXPECT_NE(limits.source.find("sm_130 are not known"), std::string::npos);
}

TEST(Limits, OnlyProductsCountAgainstTheTensorCores) {
  const auto unit = [](bool is_product, DType dtype, bool on_gpu) {
    const Launch launch{.name = "matmul (slice 1)", .reads = {0}, .is_product = is_product};
    return unit_for(launch, {.buffers = {{.type = {dtype, {}}}}}, on_gpu);
  };
  EXPECT_EQ(unit(true, DType::kF16, true), Unit::kTensor);
  EXPECT_EQ(unit(true, DType::kBF16, true), Unit::kTensor);
  EXPECT_EQ(unit(true, DType::kF64, true), Unit::kTensorF64);
  EXPECT_EQ(unit(true, DType::kF32, true), Unit::kTensorF32);
  EXPECT_EQ(unit(false, DType::kF16, true), Unit::kF32);
  EXPECT_EQ(unit(true, DType::kF16, false), Unit::kF32);
}

TEST(Limits, TheFirstReleasesProductsAreKnownByName) {
  for (const char* name : {"matmul+add", "attention", "rms_norm+matmul+sigmoid+mul", "cached_attention"}) {
    EXPECT_TRUE(is_product({.name = name})) << name;
  }
  for (const char* name : {"cached_attention (append)", "matmul+add (tail)", "layer_norm"}) {
    EXPECT_FALSE(is_product({.name = name})) << name;
  }
}

}  // namespace
}  // namespace braze
