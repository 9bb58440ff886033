// The candidates for one problem, and what is known of each.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braze/tuner/tuner.h"

namespace braze {

// A candidate, with what the tuner has learned of it.
struct TrackedCandidate : Candidate {
  bool is_slow_to_build = false;
  bool is_shortlisted = false;  // for measuring
  std::string key;              // of its Record
  std::optional<Measurement> measurement;

  bool is_dropped() const { return measurement && measurement->is_dropped(); }
  bool is_measured() const { return measurement && !measurement->is_dropped(); }
};

class CandidateSet {
 public:
  CandidateSet(const Problem& to_decide, const Target& target, const TuneOptions& options);

  // The fastest that was measured, else the lowest estimate, with the plain kernel last. Null if all are dropped.
  TrackedCandidate* best();
  // With no best: lets in the complete backend, if --backends left it out.
  bool fall_back();
  Choice choice(const std::string& processor);

  bool has_alternatives() const { return candidates.size() > 1; }
  bool is_measured() const;

  const Problem& problem;
  const Workload workload;
  Candidate reference;                       // the plainest, which the others are checked against
  std::vector<TrackedCandidate> candidates;  // the lowest estimate first
  std::string work;                          // its key in the cache
  std::string why_unmeasurable;

 private:
  void admit(const Backend& backend);
  bool is_eligible(const TrackedCandidate& candidate) const;

  const TuneOptions& options_;
  bool has_fallen_back_ = false;
};

}  // namespace braze
