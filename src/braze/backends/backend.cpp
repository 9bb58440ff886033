#include "braze/backends/backend.h"

#include <algorithm>
#include <array>

#include "braze/backends/delta_rule.h"
#include "braze/backends/native/native.h"
#include "braze/backends/route.h"
#include "braze/backends/staged_operands.h"

namespace braze {
namespace {

Region without_prologue(Region region) {
  region.matmul().prologue.clear();
  RegionBuffer& left = region.buffers[region.matmul().left.buffer];
  left = {left.type};
  return region;
}

// Few rows take about the time of a launch with any config, so the prologue's isn't measured.
void prepend_prologue(std::span<Candidate> matmuls, const Region& prologue, const Workload& workload) {
  Candidate rows = std::ranges::min(native_reductions(prologue, workload), {}, &Candidate::estimate_us);
  PlannedLaunch& first = rows.launches.front();
  first.suffix = " (prologue)";
  first.instructions.clear();
  first.runs_anchor = false;
  for (Candidate& matmul : matmuls) {
    for (PlannedLaunch& launch : matmul.launches) launch.runs_prologue = false;
    matmul.launches.insert(matmul.launches.begin(), first);
    matmul.name += " after its prologue";
    matmul.estimate_us += rows.estimate_us;
  }
}

// Two pointwise launches. The first numbers the rows, and the second raises those that are updated.
Candidate scatter_candidate(const Region& region, const Workload& workload, decltype(Backend::propose) propose) {
  const int buffer = region.body.back().as<Store>()->buffer;
  const Shape& rows = region.buffers[buffer].type.shape;
  const Dim row = Dim::index(0, rows[0]);
  const Region numbering{.domain = rows,
                         .buffers = region.buffers,
                         .body = {{Position{row}, DType::kI64}, {Store{buffer, row}, DType::kI64, {0}}}};
  Region raising = region;
  raising.kind = Pointwise{};

  Candidate candidate = propose(numbering, workload).front();
  candidate.name = "scatter";
  candidate.launches.front().suffix = " (fill)";
  candidate.launches.front().instructions.clear();
  const Candidate second = propose(raising, workload).front();
  candidate.launches.push_back(second.launches.front());
  candidate.estimate_us += second.estimate_us;
  return candidate;
}

std::vector<Candidate> proposals(const Backend& backend, const Region& region, const Workload& workload) {
  if (region.is<Scatter>() && backend.is_complete) return {scatter_candidate(region, workload, backend.propose)};
  if (!backend.is_complete && (region.is<DeltaRule>() || region.is<Route>() || region.is_grouped())) return {};
  if (region.is<DeltaRule>()) return {delta_rule_candidate(region, workload)};
  if (region.is<Route>()) return {route_candidate(region, workload)};
  if (region.prologue() == nullptr) {
    std::vector<Candidate> found = backend.propose(region, workload);
    if (!region.is_grouped())
      std::ranges::move(with_staged_operands(backend, region, workload), std::back_inserter(found));
    return found;
  }
  std::vector<Candidate> found = proposals(backend, without_prologue(region), workload);
  prepend_prologue(found, *region.prologue(), workload);
  if (backend.takes_prologues) std::ranges::move(backend.propose(region, workload), std::back_inserter(found));
  return found;
}

}  // namespace

double Workload::roofline_us(Dim bytes, double memory_share, Dim flops, double flops_per_second) const {
  const double memory = (*this)(bytes) / (target.bytes_per_second * memory_share);
  return 1e6 * std::max(memory, (*this)(flops) / flops_per_second);
}

double Workload::estimate_us(Dim bytes, double memory_share, Dim flops, double flops_per_second) const {
  constexpr double kLaunchUs = 2;
  return kLaunchUs + roofline_us(bytes, memory_share, flops, flops_per_second);
}

std::vector<Candidate> Backend::candidates(const Region& region, const Workload& workload) const {
  std::vector<Candidate> found = proposals(*this, region, workload);
  if (is_complete && is_for_gpu && region.multiplies_matrices()) found.front().is_plain = true;
  for (Candidate& candidate : found) {
    candidate.backend = name;
    for (PlannedLaunch& launch : candidate.launches) {
      bool* uses_pdl = pdl_of(launch.call);
      if (uses_pdl != nullptr && !workload.target.has_pdl) *uses_pdl = false;
    }
  }
  return found;
}

std::span<const Backend> all_backends() {
  static constexpr auto kBackends = std::to_array<Backend>({
      {.name = "native",
       .is_for_gpu = true,
       .is_complete = true,
       .propose = propose_native,
       .takes_prologues = true,
       .operands = Backend::Operands::kAlignedAlongDepth},
      {.name = "cutlass",
       .is_for_gpu = true,
       .propose = propose_cutlass,
       .why_missing = why_cutlass_is_missing,
       .is_slow_to_build = true},
      {.name = "cublaslt", .is_for_gpu = true, .propose = propose_cublaslt, .operands = Backend::Operands::kAligned},
      {.name = "cpu", .is_complete = true, .propose = propose_cpu},
  });
  return kBackends;
}

}  // namespace braze
