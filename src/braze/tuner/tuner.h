// Chooses a candidate for each region and bucket: by measurement, by timings from the cache, or else by estimate.
#pragma once

#include <chrono>
#include <climits>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braze/backends/backend.h"
#include "braze/tuner/kernel_builder.h"
#include "braze/tuner/timings.h"

namespace braze {

// One decision to make. Regions that do the same work share it.
struct Problem {
  const Region* region = nullptr;
  SymbolValues symbols;
  std::string why_unmeasurable;            // if the model can't take this shape
  int64_t uses = 0;                        // among the regions of a run at this shape
  std::vector<SymbolValues> other_shapes;  // a sample of those that the choice must serve too
};

struct Choice {
  Candidate winner;
  std::string reason;
  std::vector<CandidateSummary> candidates;  // the winner first
};

// How hard to look.
struct Effort {
  double hopeless_ratio = 0;  // of an estimate to the best one, past which a candidate isn't tried
  size_t slow_builds = 0;     // for the whole model
  double extra_seconds = 0;   // for more rounds of timing, while the fastest is in doubt
  // A matmul has dozens of candidates, most of them builds that no other bucket shares. Of a family, only so many are
  // tried; on packed weights, none past this ratio but its best.
  int members = INT_MAX;
  int packed_members = INT_MAX;  // past a GEMV's rows
  double packed_ratio = INFINITY;
  // One with less than this share of a run's time, as a calibrated model's rarer formats have, gets only two.
  double minor_share = 0;
  bool tries_outclassed = true;
};
constexpr Effort kFastEffort{4, 24, 0.05, 6, 4, 1.25, 0.03, false};
constexpr Effort kFullEffort{16, 192, 0.5};

// What the choices are for.
struct TuningDevice {
  Processor processor;     // with no name if none is known
  bool is_here = false;    // so that candidates can be measured
  std::string libraries;   // the versions that it runs with here
  std::string why_absent;  // if no processor is known, with what to do about it
  // Where this process has those libraries. The worker might find others: PyTorch brings a cuBLASLt of its own.
  std::vector<std::string> library_paths;
  int ordinal = 0;  // of a GPU that is here
};

struct TuneOptions {
  // Those to choose among. A region that none of them takes goes to the target's complete backend.
  std::vector<const Backend*> backends;
  bool backends_were_named = false;
  std::optional<Effort> effort;  // with none, estimates decide
  TuningDevice device;
  bool require_tuned = false;                  // fail rather than estimate
  std::chrono::milliseconds patience{10'000};  // with a running candidate, on top of what its estimate allows
};

struct Tuning {
  std::vector<Choice> choices;  // one for each problem
  int64_t candidates_measured = 0;
  int64_t cache_hits = 0;
};

// Leaves the winners' kernels built.
Tuning tune(std::span<const Problem> problems, const Target& target, const TuneOptions& options, KernelBuilder& builder,
            Cache& cache, const Reporter& reporter);

}  // namespace braze
