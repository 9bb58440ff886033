// The most that a device can do: the roofs that launches are measured against.
#pragma once

#include <array>
#include <string>

#include "braze/plan/plan.h"
#include "braze/runtime/gpu.h"

namespace braze {

// What does a launch's arithmetic. The tensor cores take products of narrow floats, of f64 where they can, and of f32
// as six of 16 bits.
enum class Unit : uint8_t { kF32, kF64, kTensor, kTensorF64, kTensorF32, kTensorFp8 };
constexpr std::array<const char*, 6> kUnitNames{"f32", "f64", "tensor", "tensor f64", "tensor f32", "tensor fp8"};

// A rate is 0 where it isn't known.
struct Limits {
  double bytes_per_second = 0;
  std::array<double, kUnitNames.size()> flops_per_second{};
  std::string source;  // where they come from, in a sentence or two

  double flops_on(Unit unit) const { return flops_per_second[static_cast<size_t>(unit)]; }
};

Limits gpu_limits(const GpuInfo& gpu);
// Takes a fraction of a second. Arithmetic is measured only if the plan needs OpenBLAS, which does the measuring.
Limits measure_cpu_limits(const Plan& plan);

// The fastest unit that the launch's types allow, whether or not its kernel uses it.
Unit unit_for(const Launch& launch, const Bucket& bucket, bool on_gpu);

// Whether it is a matmul or attention itself, and not a launch that helps one.
bool is_product(const Launch& launch);

}  // namespace braze
