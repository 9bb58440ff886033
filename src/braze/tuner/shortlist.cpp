#include "braze/tuner/shortlist.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "braze/support/text.h"
#include "braze/tuner/lone_plan.h"

namespace braze {
namespace {

// What makes a slow candidate slow to build. A prologue or a tail is cheap.
std::string_view main_source(const Entrant& entrant) {
  for (const PlannedLaunch& launch : entrant.candidate.launches) {
    if (launch.runs_anchor && launch.source) return launch.source->text;
  }
  return {};
}

// Candidates of one family differ only in their schedules.
std::string family_of(const Candidate& candidate) {
  return candidate.backend + ": " +
         join(sources_of(candidate), ", ", [](const auto* source) { return source->skeleton; });
}

// What it costs to decode quantized weights is hard to estimate, so estimates rank a family's members far better than
// they rank families. The reference is left to its estimate, since one run of it can take a large part of a second.
void add_best_of_each_family(Contest& contest) {
  std::set<std::string> families{family_of(contest.reference)};
  for (Entrant& entrant : contest.entrants)
    entrant.is_shortlisted |= families.insert(family_of(entrant.candidate)).second;
}

// One build serves every layer and bucket that proposes it, so its promise is summed over the contests. In each it is
// more the nearer the estimate is to the best, and less for each slow rival ahead of it, which spreads the builds over
// regions and shapes.
std::set<std::string_view> most_promising_builds(std::span<Contest* const> contests, size_t count) {
  std::map<std::string_view, double> promise;
  for (const Contest* contest : contests) {
    const double best = contest->entrants.front().candidate.estimate_us;
    double place = 0;
    for (const Entrant& entrant : contest->entrants) {
      if (!entrant.is_shortlisted || !entrant.is_slow_to_build) continue;
      ++place;
      promise[main_source(entrant)] += best / entrant.candidate.estimate_us / (place * place);
    }
  }
  std::vector<std::pair<std::string_view, double>> ranked(promise.begin(), promise.end());
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& build) { return build.second; });
  std::set<std::string_view> chosen;
  for (size_t i = 0; i < std::min(count, ranked.size()); ++i) chosen.insert(ranked[i].first);
  return chosen;
}

}  // namespace

void shortlist(std::span<Contest* const> contests, const Effort& effort) {
  for (Contest* contest : contests) {
    const double hopeless = effort.hopeless_ratio * contest->entrants.front().candidate.estimate_us;
    for (Entrant& entrant : contest->entrants) entrant.is_shortlisted = entrant.candidate.estimate_us <= hopeless;
    if (contest->problem.region->packed() != nullptr) add_best_of_each_family(*contest);
  }
  const std::set<std::string_view> builds = most_promising_builds(contests, effort.slow_builds);
  for (Contest* contest : contests) {
    for (Entrant& entrant : contest->entrants) {
      if (entrant.is_slow_to_build && !builds.contains(main_source(entrant))) entrant.is_shortlisted = false;
    }
  }
}

void call_up_reserve(Contest& contest) {
  const auto is_in_play = [](const Entrant& entrant) { return entrant.is_shortlisted && !entrant.is_dropped(); };
  if (contest.is_measured() || std::ranges::any_of(contest.entrants, is_in_play)) return;
  // The slow builds are spent, so one more is the last resort.
  const auto reserve = std::ranges::min_element(contest.entrants, {}, [](const Entrant& entrant) {
    return std::pair(entrant.is_dropped(), entrant.is_slow_to_build);
  });
  reserve->is_shortlisted = true;
}

}  // namespace braze
