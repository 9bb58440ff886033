#include "braze/backends/scatter.h"

namespace braze {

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

}  // namespace braze
