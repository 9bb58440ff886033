#include "braze/tuner/candidate_set.h"

#include <algorithm>
#include <cmath>
#include <functional>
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

double least_time(std::span<const TrackedCandidate> candidates, const auto& time_of) {
  double least = INFINITY;
  for (const TrackedCandidate& candidate : candidates) {
    if (candidate.is_measured()) least = std::min(least, std::invoke(time_of, candidate));
  }
  return least;
}

// With many rows on packed weights, kernels that tie at the typical shape may be a third apart at others, where their
// tiles fit the rows differently. The estimates count tiles, so they know where.
bool varies_within_bucket(const Region& region, const Workload& typical) {
  constexpr double kMostNarrowRows = 128;
  return region.packed() != nullptr && !region.is_grouped() && typical(region.domain[1]) > kMostNarrowRows;
}

CandidateSummary summary_of(const TrackedCandidate& candidate) {
  if (!candidate.measurement) return {candidate.name, candidate.backend, candidate.estimate_us};
  return {candidate.name, candidate.backend, candidate.measurement->microseconds,
          candidate.is_dropped() ? CandidateSummary::Outcome::kDropped : CandidateSummary::Outcome::kMeasured,
          candidate.measurement->why_dropped};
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

CandidateSet::CandidateSet(const Problem& to_decide, const Target& target, const TuneOptions& options)
    : problem(to_decide),
      workload{target, problem.symbols},
      why_unmeasurable(problem.why_unmeasurable),
      options_(options) {
  for (const Backend* backend : options.backends) admit(*backend);
  if (candidates.empty()) fall_back();
  if (has_alternatives()) reference = complete_backend(target).candidates(*problem.region, workload).front();
}

void CandidateSet::admit(const Backend& backend) {
  const size_t earlier = candidates.size();
  for (Candidate& proposed : backend.candidates(*problem.region, workload)) {
    candidates.push_back({std::move(proposed), backend.is_slow_to_build});
  }
  if (options_.effort && varies_within_bucket(*problem.region, workload))
    scale_to_bucket(backend, std::span(candidates).subspan(earlier));
  std::ranges::stable_sort(candidates, {}, &Candidate::estimate_us);
}

// The mean is geometric, so that a tenth more time counts the same at any shape.
void CandidateSet::scale_to_bucket(const Backend& backend, std::span<TrackedCandidate> proposed) const {
  const double share = 1 / static_cast<double>(problem.other_shapes.size() + 1);
  for (const SymbolValues& shape : problem.other_shapes) {
    const std::vector<Candidate> there = backend.candidates(
        *problem.region, {.target = workload.target, .symbols = shape, .configured_for = &problem.symbols});
    for (TrackedCandidate& candidate : proposed) {
      const auto same = std::ranges::find(there, candidate.name, &Candidate::name);
      BRAZE_ASSERT(same != there.end());
      candidate.bucket_scale *= std::pow(same->estimate_us / candidate.estimate_us, share);
    }
  }
}

bool CandidateSet::fall_back() {
  const Backend& complete = complete_backend(workload.target);
  if (has_fallen_back_ || std::ranges::count(options_.backends, &complete) > 0) return false;
  admit(complete);
  return has_fallen_back_ = true;
}

bool CandidateSet::is_measured() const { return std::ranges::any_of(candidates, &TrackedCandidate::is_measured); }

// An estimate alone isn't worth a slow build or a second copy of a weight, unless the user asked for it. The copy is
// worth it where the plain kernel is all that is left.
bool CandidateSet::is_eligible(const TrackedCandidate& candidate) const {
  if (candidate.measurement || options_.backends_were_named) return true;
  if (candidate.is_slow_to_build) return false;
  return !candidate.rewrites_weights || std::ranges::all_of(candidates, [](const TrackedCandidate& other) {
    return other.is_plain || other.is_dropped() || other.is_slow_to_build || other.rewrites_weights;
  });
}

TrackedCandidate* CandidateSet::best() {
  const double fastest = least_time(candidates, &TrackedCandidate::bucket_us);
  TrackedCandidate* plain = nullptr;
  for (TrackedCandidate& candidate : candidates) {
    if (!std::isinf(fastest)) {
      if (candidate.is_measured() && candidate.bucket_us() <= kNearTie * fastest) return &candidate;
    } else if (!candidate.is_dropped() && is_eligible(candidate)) {
      // Where the plain kernel's estimate is the lowest, the work is too small to matter, or the estimate is far out.
      if (!candidate.is_plain) return &candidate;
      plain = &candidate;
    }
  }
  return plain;
}

Choice CandidateSet::choice(const std::string& processor) {
  const TrackedCandidate& winner = *best();
  Choice choice{winner.measurement ? with_algorithms(winner, winner.measurement->algorithms) : Candidate(winner)};
  for (const TrackedCandidate& candidate : candidates) {
    if (&candidate != &winner && is_eligible(candidate)) choice.candidates.push_back(summary_of(candidate));
  }
  std::ranges::stable_sort(choice.candidates, {}, [](const CandidateSummary& summary) {
    return std::tuple(summary.outcome == CandidateSummary::Outcome::kDropped,
                      summary.outcome == CandidateSummary::Outcome::kEstimated, summary.microseconds);
  });
  choice.candidates.insert(choice.candidates.begin(), summary_of(winner));

  const auto peers =
      std::ranges::count(choice.candidates, choice.candidates.front().outcome, &CandidateSummary::outcome);
  if (winner.measurement) {
    const auto typical_us = [](const TrackedCandidate& candidate) { return candidate.measurement->microseconds; };
    const double behind = typical_us(winner) / least_time(candidates, typical_us);
    const bool is_tied = behind > 1 && behind <= kNearTie;
    choice.reason =
        fmt::format("{}the fastest of {} measured on the {}{}", is_tied ? "tied with " : "", peers, processor,
                    behind > kNearTie ? ", once the bucket's other sizes are counted by estimate" : "");
  } else if (peers > 1) {
    choice.reason = fmt::format("the lowest estimate of {}", peers);
    if (choice.candidates[1].microseconds < winner.estimate_us) choice.reason += " but for the plain kernel's";
    if (!why_unmeasurable.empty()) choice.reason += "; not measured, since " + why_unmeasurable;
  } else {
    choice.reason = choice.candidates.size() == 1 ? "the only candidate" : "the only candidate left";
  }
  if (has_fallen_back_) choice.reason += "; none of --backends takes this region";
  return choice;
}

}  // namespace braze
