#include "braze/compiler/matmul_estimates.h"

#include <algorithm>
#include <map>

#include "braze/fusion/work_key.h"
#include "braze/tuner/candidate_set.h"

namespace braze {

MatmulEstimates::MatmulEstimates(const FusedGraph& fused, const Target& target) : target_(target) {
  for (const Backend& backend : all_backends()) {
    if (backend.is_for_gpu && !backend.is_slow_to_build) options_.backends.push_back(&backend);
  }
  std::map<std::string, size_t> places;
  for (const BoundRegion& bound : fused.regions) {
    if (!bound.region.is<MatMul>()) continue;
    const auto [place, is_new] = places.try_emplace(work_key(bound.region), regions_.size());
    if (is_new) regions_.emplace_back(&bound.region, 0);
    ++regions_[place->second].second;
  }
}

MatmulEstimates::Choices MatmulEstimates::choose(SymbolValues shape) const {
  Choices choices{std::move(shape)};
  for (const auto& [region, count] : regions_) {
    const Problem problem{region, choices.shape};
    CandidateSet set(problem, target_, options_);
    const Candidate& winner = *set.best();
    choices.winners.emplace_back(winner.backend, winner.name);
    choices.microseconds += count * winner.estimate_us;
  }
  return choices;
}

double MatmulEstimates::microseconds_of(const Choices& choices, const SymbolValues& shape) const {
  const Workload workload{.target = target_, .symbols = shape, .configured_for = &choices.shape};
  double microseconds = 0;
  for (size_t i = 0; const auto& [region, count] : regions_) {
    const auto& [backend, name] = choices.winners[i++];
    const std::vector<Candidate> candidates =
        std::ranges::find(all_backends(), backend, &Backend::name)->candidates(*region, workload);
    const auto winner = std::ranges::find(candidates, name, &Candidate::name);
    BRAZE_ASSERT(winner != candidates.end());
    microseconds += count * winner->estimate_us;
  }
  return microseconds;
}

}  // namespace braze
