// The candidates for one problem, and what is known of each.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braze/tuner/tuner.h"

namespace braze {

struct Entrant {
  Candidate candidate;
  bool is_slow_to_build = false;
  bool is_shortlisted = false;  // for measuring
  std::string key;              // of its Record
  std::optional<Verdict> verdict;

  bool is_dropped() const { return verdict && verdict->is_dropped(); }
  bool is_measured() const { return verdict && !verdict->is_dropped(); }
};

class Contest {
 public:
  Contest(const Problem& to_decide, const Target& target, const TuneOptions& options);

  // The fastest that was measured, else the lowest estimate. Null if all are dropped.
  Entrant* leader();
  // With no leader: lets in the complete backend, if --backends left it out.
  bool fall_back();
  Choice choice(const std::string& processor);

  bool is_contested() const { return entrants.size() > 1; }
  bool is_measured() const;

  const Problem& problem;
  const Workload workload;
  Candidate reference;            // the plainest, which the others are checked against
  std::vector<Entrant> entrants;  // the lowest estimate first
  std::string work;               // its key in the cache
  std::string why_unmeasurable;

 private:
  void admit(const Backend& backend);
  bool is_eligible(const Entrant& entrant) const;

  const TuneOptions& options_;
  bool has_fallen_back_ = false;
};

}  // namespace braze
