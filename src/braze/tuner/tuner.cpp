#include "braze/tuner/tuner.h"

#include <algorithm>

namespace braze {

std::vector<Choice> choose(std::span<const Problem> problems, const Target& target,
                           std::span<const Backend* const> backends) {
  const Backend& complete = *std::ranges::find_if(all_backends(), [&](const Backend& backend) {
    return backend.is_complete && backend.is_for_gpu == target.is_gpu();
  });
  std::vector<Choice> choices;
  for (const Problem& problem : problems) {
    const Workload workload{target, problem.symbols};
    std::vector<Candidate> candidates;
    for (const Backend* backend : backends) {
      std::ranges::move(backend->candidates(*problem.region, workload), std::back_inserter(candidates));
    }
    const bool falls_back = candidates.empty();
    if (falls_back) candidates = complete.candidates(*problem.region, workload);
    std::ranges::stable_sort(candidates, {}, &Candidate::estimate_us);
    Choice& choice = choices.emplace_back();
    for (const Candidate& candidate : candidates)
      choice.rivals.push_back({candidate.name, candidate.backend, candidate.estimate_us});
    choice.reason =
        candidates.size() == 1 ? "the only candidate" : fmt::format("the lowest estimate of {}", candidates.size());
    if (falls_back) choice.reason += "; none of --backends takes this region";
    choice.winner = std::move(candidates[0]);
  }
  return choices;
}

}  // namespace braze
