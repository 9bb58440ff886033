#include "braze/tuner/shortlist.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "braze/fusion/fusion.h"
#include "braze/support/text.h"
#include "braze/tuner/lone_plan.h"

namespace braze {
namespace {

// What makes a slow candidate slow to build. A prologue or a tail is cheap.
std::string_view main_source(const TrackedCandidate& candidate) {
  for (const PlannedLaunch& launch : candidate.launches) {
    if (launch.runs_anchor && launch.source) return launch.source->text;
  }
  return {};
}

// Candidates of one family differ only in their schedules.
std::string family_of(const Candidate& candidate) {
  return candidate.backend + ": " +
         join(sources_of(candidate), ", ", [](const auto* source) { return source->skeleton; });
}

// Estimates rank a family's members far better than they rank families, above all where weights must be decoded. The
// reference is left to its estimate, since one run of it can take a large part of a second.
void take_best_of_each_family(CandidateSet& set, const Effort& effort) {
  const Region& region = *set.problem.region;
  const bool is_packed = region.packed() != nullptr;
  const bool has_fitted_estimates = !region.is_grouped() && region.matrix_type() != DType::kE4M3;
  const int members =
      is_packed && set.workload(region.domain[1]) > kMostPrologueRows ? effort.packed_members : effort.members;
  const double limit = is_packed ? effort.packed_ratio * set.candidates.front().estimate_us : INFINITY;
  std::map<std::string, int> places{{family_of(set.reference), 1}};
  for (TrackedCandidate& candidate : set.candidates) {
    if (candidate.is_slow_to_build) continue;
    const int place = ++places[family_of(candidate)];
    if (has_fitted_estimates && (place > members || candidate.estimate_us > limit)) candidate.is_shortlisted = false;
    candidate.is_shortlisted |= is_packed && place == 1;
    candidate.is_shortlisted &= effort.tries_outclassed || !candidate.is_outclassed;
  }
}

void keep_first(CandidateSet& set, int count) {
  for (TrackedCandidate& candidate : set.candidates) candidate.is_shortlisted = candidate.is_shortlisted && count-- > 0;
}

// A library's kernels cost no build, and are the check on an estimate that is far out.
void add_best_of_each_backend(CandidateSet& set) {
  std::set<std::string> backends{set.reference.backend};
  for (TrackedCandidate& candidate : set.candidates)
    candidate.is_shortlisted |= !candidate.is_slow_to_build && backends.insert(candidate.backend).second;
}

// One build serves every layer and bucket that proposes it, so its promise is summed over the sets. In each it is
// more the nearer the estimate is to the best, and less for each slow candidate ahead of it, which spreads the builds
// over regions and shapes.
std::set<std::string_view> most_promising_builds(std::span<CandidateSet* const> sets, size_t count) {
  std::map<std::string_view, double> promise;
  for (const CandidateSet* set : sets) {
    const double best = set->candidates.front().estimate_us;
    double place = 0;
    for (const TrackedCandidate& candidate : set->candidates) {
      if (!candidate.is_shortlisted || !candidate.is_slow_to_build) continue;
      ++place;
      promise[main_source(candidate)] += best / candidate.estimate_us / (place * place);
    }
  }
  std::vector<std::pair<std::string_view, double>> ranked(promise.begin(), promise.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& build) { return build.second; });
  std::set<std::string_view> chosen;
  for (size_t i = 0; i < std::min(count, ranked.size()); ++i) chosen.insert(ranked[i].first);
  return chosen;
}

}  // namespace

void shortlist(std::span<CandidateSet* const> sets, const Effort& effort) {
  const auto time_of = [](const CandidateSet* set) {
    return static_cast<double>(set->problem.uses) * set->candidates.front().estimate_us;
  };
  std::map<SymbolValues, double> run_times;
  for (const CandidateSet* set : sets) run_times[set->problem.symbols] += time_of(set);
  for (CandidateSet* set : sets) {
    const double hopeless = effort.hopeless_ratio * set->candidates.front().estimate_us;
    for (TrackedCandidate& candidate : set->candidates) candidate.is_shortlisted = candidate.estimate_us <= hopeless;
    if (set->problem.region->is<MatMul>()) take_best_of_each_family(*set, effort);
    const bool is_minor = time_of(set) < effort.minor_share * run_times.at(set->problem.symbols);
    if (is_minor && set->problem.region->packed() != nullptr) keep_first(*set, 2);
    add_best_of_each_backend(*set);
  }
  const std::set<std::string_view> builds = most_promising_builds(sets, effort.slow_builds);
  for (CandidateSet* set : sets) {
    for (TrackedCandidate& candidate : set->candidates) {
      if (candidate.is_slow_to_build && !builds.contains(main_source(candidate))) candidate.is_shortlisted = false;
    }
  }
}

void extend_shortlist(CandidateSet& set) {
  const auto is_left = [](const TrackedCandidate& candidate) {
    return candidate.is_shortlisted && !candidate.is_dropped();
  };
  if (set.is_measured() || std::ranges::any_of(set.candidates, is_left)) return;
  // The slow builds are spent, so one more is the last resort.
  const auto next = std::ranges::min_element(set.candidates, {}, [](const TrackedCandidate& candidate) {
    return std::pair(candidate.is_dropped(), candidate.is_slow_to_build);
  });
  next->is_shortlisted = true;
}

}  // namespace braze
