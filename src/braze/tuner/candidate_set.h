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
  double bucket_scale = 1;  // its mean time over the problem's shapes, of that at the typical one, by estimate

  bool is_dropped() const { return measurement && measurement->is_dropped(); }
  bool is_measured() const { return measurement && !measurement->is_dropped(); }
  double bucket_us() const { return measurement->microseconds * bucket_scale; }
};

class CandidateSet {
 public:
  CandidateSet(const Problem& to_decide, const Target& target, const TuneOptions& options);

  // Of those measured, the fastest over the bucket; else the lowest estimate, with the plain kernel last. Null if all
  // are dropped.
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
  void scale_to_bucket(const Backend& backend, std::span<TrackedCandidate> proposed) const;
  bool is_eligible(const TrackedCandidate& candidate) const;

  const TuneOptions& options_;
  bool has_fallen_back_ = false;
};

}  // namespace braze
