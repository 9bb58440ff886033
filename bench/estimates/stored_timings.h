// Matmuls' times as they were measured on a GPU, and what the cost model makes of them with none.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/backends/gemm_costs.h"
#include "braze/support/target.h"
#include "estimates/matmuls.h"

namespace braze::estimates {

// As a candidate: the backend's fastest, whichever that was. As a backend too: the fastest of all.
constexpr std::string_view kBest = "best";

struct Timing {
  std::string gpu;
  std::string target;
  Linear linear;
  int64_t rows = 0;
  int64_t tuned_rows = 0;  // that the kernel was chosen for
  double microseconds = 0;
  std::string backend;
  std::string candidate;

  std::string problem() const;
  // Timings of one family are of one kernel, on one kind of operands.
  std::string family() const;
};

// The kernels that won in the benchmarks.
constexpr const char* kStoredWinners = BRAZE_TIMINGS_FOLDER "/winners.tsv";
// Every candidate of `braze-estimates measure`: also the slow ones, and at tiny and odd sizes.
constexpr const char* kStoredCandidates = BRAZE_TIMINGS_FOLDER "/candidates.tsv";

// A line each, in Timing's order with tabs between. A line that starts with # is a comment.
std::vector<Timing> read_timings(const std::string& path);
std::string line_of(const Timing& timing);

// The target's row, but for the bandwidth of this model of GPU.
Target target_of(const std::string& gpu, const std::string& target);

// One for each timing, or none if its candidate is no longer proposed.
std::vector<std::optional<double>> estimates_of(const std::vector<Timing>& timings, const GemmCosts& costs);

struct Accuracy {
  // Each is a factor of estimate over measurement.
  struct Family {
    int64_t count = 0;
    double bias = 1;    // the geometric mean
    double spread = 1;  // the root mean square of the logarithm
    double worst = 1;
    std::string worst_problem;
  };
  std::map<std::string, Family> families;
  // Where several candidates were timed: the time of the one with the lowest estimate, over the fastest.
  std::map<std::string, double> regrets;
  int64_t stale = 0;
};
Accuracy accuracy_of(const std::vector<Timing>& timings, const GemmCosts& costs);

}  // namespace braze::estimates
