#include "braze/profiler/limits.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <vector>

#include "braze/runtime/cpu/openblas.h"
#include "braze/runtime/cpu/thread_pool.h"
#include "braze/support/target.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// The best of a few rounds in which every thread does `work` units.
double best_rate(double work, const std::function<void(int64_t)>& task) {
  constexpr int kRounds = 5;
  double best = 0;
  for (int i = 0; i < kRounds; ++i) {
    const auto start = std::chrono::steady_clock::now();
    run_tasks(cpu_thread_count(), task);
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, work * cpu_thread_count() / seconds.count());
  }
  return best;
}

double copy_rate(int64_t bytes) {
  const int64_t share = bytes / cpu_thread_count();
  std::vector<char> memory(2 * bytes, 1);
  return best_rate(2 * static_cast<double>(share), [&](int64_t thread) {
    std::memcpy(&memory[bytes + thread * share], &memory[thread * share], share);
  });
}

template <class T>
double gemm_rate(HostGemm<T> gemm, int64_t side) {
  const std::vector<T> operand(side * side, 1);
  std::vector<T> results(side * side * cpu_thread_count());
  return best_rate(2 * static_cast<double>(side * side * side), [&](int64_t thread) {
    gemm(false, false, side, side, side, operand.data(), side, operand.data(), side, &results[thread * side * side],
         side);
  });
}

}  // namespace

Limits gpu_limits(const GpuInfo& gpu) {
  Limits limits{.bytes_per_second = 2 * 1e3 * gpu.memory_clock_khz * gpu.memory_bus_bits / 8,
                .source = fmt::format("From the device's attributes: a {}-bit bus at {} MHz, two transfers a clock",
                                      gpu.memory_bus_bits, gpu.memory_clock_khz / 1000)};
  const auto found = std::ranges::find(all_targets(), gpu.compute_capability, &Target::compute_capability);
  if (found == all_targets().end()) {
    limits.source += fmt::format(". The FLOPs a clock of sm_{} are not known.", gpu.compute_capability);
    return limits;
  }
  auto [f32, f64, tensor, tensor_f64] = found->flops_per_clock;
  // These cards accumulate in f32 at half the rate of others with the same chip.
  if (gpu.name.find("GeForce") != std::string::npos) tensor /= 2;
  limits.flops_per_second = {f32, f64, tensor, tensor_f64, std::max(f32, tensor / 6), 2 * tensor};
  for (double& rate : limits.flops_per_second) rate *= 1e3 * gpu.clock_khz * gpu.sm_count;
  limits.source += fmt::format("; {} SMs at their top clock of {} MHz, times the dense FLOPs a clock of sm_{}.",
                               gpu.sm_count, gpu.clock_khz / 1000, gpu.compute_capability);
  return limits;
}

Limits measure_cpu_limits(const Plan& plan) {
  constexpr int64_t kCopyBytes = 128'000'000;
  constexpr int64_t kSide = 512;
  Limits limits{.bytes_per_second = copy_rate(kCopyBytes),
                .source = fmt::format("Measured on all threads: a copy of {}", format_bytes(kCopyBytes))};
  if (std::ranges::count(plan.requirements.libraries, kOpenBlasLibrary) == 0) {
    limits.source += ". There is no FLOP limit, since the model has no matmul to load OpenBLAS for.";
    return limits;
  }
  limits.flops_per_second = {gemm_rate(openblas_services().gemm_f32, kSide),
                             gemm_rate(openblas_services().gemm_f64, kSide)};
  limits.source += fmt::format(", and OpenBLAS's product of {0} x {0} matrices.", kSide);
  return limits;
}

bool is_product(const Launch& launch) {
  if (launch.is_product) return *launch.is_product;
  // The first release's artifacts have only the name: prologue, anchor and epilogue, and after a space a helper's role.
  const std::string parts = "+" + launch.name + "+";
  const auto has = [&](std::string_view part) { return parts.find(part) != std::string::npos; };
  return (has("+matmul+") || has("+attention+") || has("+cached_attention+")) && !has(" ");
}

Unit unit_for(const Launch& launch, const Bucket& bucket, bool on_gpu) {
  const auto* gemm = std::get_if<GemmCall>(&launch.call);
  std::vector<DType> types;
  for (const int buffer : launch.reads) types.push_back(bucket.buffers[buffer].type.dtype);
  if (gemm != nullptr) types = {gemm->operand_type};
  const bool has_tensor_cores = on_gpu && (gemm != nullptr || is_product(launch));
  if (std::ranges::count(types, DType::kF64) != 0) return has_tensor_cores ? Unit::kTensorF64 : Unit::kF64;
  if (!has_tensor_cores) return Unit::kF32;
  // Attention over an FP8 cache has only that one.
  if (std::ranges::count(types, DType::kE4M3) > (gemm != nullptr ? 0 : 1)) return Unit::kTensorFp8;
  return std::ranges::any_of(types, is_half) ? Unit::kTensor : Unit::kTensorF32;
}

}  // namespace braze
