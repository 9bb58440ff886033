#include "braze/tuner/contest.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace braze {
namespace {

// Times this close are noise, which shouldn't decide what goes into an artifact.
constexpr double kNearTie = 1.01;

const Backend& complete_backend(const Target& target) {
  return *std::ranges::find_if(all_backends(), [&](const Backend& backend) {
    return backend.is_complete && backend.is_for_gpu == target.is_gpu();
  });
}

double fastest_time(std::span<const Entrant> entrants) {
  double fastest = INFINITY;
  for (const Entrant& entrant : entrants) {
    if (entrant.is_measured()) fastest = std::min(fastest, entrant.verdict->microseconds);
  }
  return fastest;
}

Rival rival_of(const Entrant& entrant) {
  const Candidate& candidate = entrant.candidate;
  if (!entrant.verdict) return {candidate.name, candidate.backend, candidate.estimate_us};
  return {candidate.name, candidate.backend, entrant.verdict->microseconds,
          entrant.is_dropped() ? Rival::Outcome::kDropped : Rival::Outcome::kMeasured, entrant.verdict->why_dropped};
}

Candidate with_algorithms(Candidate candidate, std::span<const GemmAlgorithm> algorithms) {
  for (PlannedLaunch& launch : candidate.launches) {
    auto* call = std::get_if<GemmCall>(&launch.call);
    if (call == nullptr || algorithms.empty()) continue;
    call->algorithm = algorithms.front();
    algorithms = algorithms.subspan(1);
  }
  return candidate;
}

}  // namespace

Contest::Contest(const Problem& to_decide, const Target& target, const TuneOptions& options)
    : problem(to_decide),
      workload{target, problem.symbols},
      why_unmeasurable(problem.why_unmeasurable),
      options_(options) {
  for (const Backend* backend : options.backends) admit(*backend);
  if (entrants.empty()) fall_back();
  if (is_contested()) reference = complete_backend(target).candidates(*problem.region, workload).front();
}

void Contest::admit(const Backend& backend) {
  for (Candidate& candidate : backend.candidates(*problem.region, workload)) {
    entrants.push_back({std::move(candidate), backend.is_slow_to_build});
  }
  std::ranges::stable_sort(entrants, {}, [](const Entrant& entrant) { return entrant.candidate.estimate_us; });
}

bool Contest::fall_back() {
  const Backend& complete = complete_backend(workload.target);
  if (has_fallen_back_ || std::ranges::count(options_.backends, &complete) > 0) return false;
  admit(complete);
  return has_fallen_back_ = true;
}

bool Contest::is_measured() const { return std::ranges::any_of(entrants, &Entrant::is_measured); }

// An estimate alone isn't worth a slow build or a second copy of a weight, unless the user asked for it.
bool Contest::is_eligible(const Entrant& entrant) const {
  return entrant.verdict || !(entrant.is_slow_to_build || entrant.candidate.rewrites_weights) ||
         options_.backends_were_named;
}

Entrant* Contest::leader() {
  const double fastest = fastest_time(entrants);
  const auto found = std::ranges::find_if(entrants, [&](const Entrant& entrant) {
    if (std::isinf(fastest)) return !entrant.is_dropped() && is_eligible(entrant);
    return entrant.is_measured() && entrant.verdict->microseconds <= fastest * kNearTie;
  });
  return found != entrants.end() ? &*found : nullptr;
}

Choice Contest::choice(const std::string& processor) {
  const Entrant& winner = *leader();
  Choice choice{winner.verdict ? with_algorithms(winner.candidate, winner.verdict->algorithms) : winner.candidate};
  for (const Entrant& entrant : entrants) {
    if (&entrant != &winner && is_eligible(entrant)) choice.rivals.push_back(rival_of(entrant));
  }
  std::ranges::stable_sort(choice.rivals, {}, [](const Rival& rival) {
    return std::tuple(rival.outcome == Rival::Outcome::kDropped, rival.outcome == Rival::Outcome::kEstimated,
                      rival.microseconds);
  });
  choice.rivals.insert(choice.rivals.begin(), rival_of(winner));

  const auto peers = std::ranges::count(choice.rivals, choice.rivals.front().outcome, &Rival::outcome);
  if (winner.verdict) {
    const bool is_fastest = winner.verdict->microseconds == fastest_time(entrants);
    choice.reason =
        fmt::format("{}the fastest of {} measured on the {}", is_fastest ? "" : "tied with ", peers, processor);
  } else if (peers > 1) {
    choice.reason = fmt::format("the lowest estimate of {}", peers);
    if (!why_unmeasurable.empty()) choice.reason += "; not measured, since " + why_unmeasurable;
  } else {
    choice.reason = choice.rivals.size() == 1 ? "the only candidate" : "the only candidate left";
  }
  if (has_fallen_back_) choice.reason += "; none of --backends takes this region";
  return choice;
}

}  // namespace braze
