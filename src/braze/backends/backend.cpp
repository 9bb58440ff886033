#include "braze/backends/backend.h"

#include <algorithm>
#include <array>

namespace braze {

double Workload::estimate_us(Dim bytes, double memory_share, Dim flops, double flops_per_second) const {
  constexpr double kLaunchUs = 2;
  const double memory = (*this)(bytes) / (target.bytes_per_second * memory_share);
  return kLaunchUs + 1e6 * std::max(memory, (*this)(flops) / flops_per_second);
}

std::vector<Candidate> Backend::candidates(const Region& region, const Workload& workload) const {
  std::vector<Candidate> found = propose(region, workload);
  for (Candidate& candidate : found) {
    candidate.backend = name;
    for (PlannedLaunch& launch : candidate.launches) {
      bool* overlaps = overlap_of(launch.call);
      if (overlaps != nullptr && workload.target.compute_capability < 90) *overlaps = false;
    }
  }
  return found;
}

std::span<const Backend> all_backends() {
  static constexpr auto kBackends = std::to_array<Backend>({
      {"native", true, true, propose_native},
      {"cutlass", true, false, propose_cutlass, why_cutlass_is_missing, true},
      {"cublaslt", true, false, propose_cublaslt},
      {"cpu", false, true, propose_cpu},
  });
  return kBackends;
}

}  // namespace braze
