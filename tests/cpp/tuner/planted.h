// A region, and backends whose candidates for it do whatever a test plants in them.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "braze/support/file.h"
#include "braze/support/text.h"
#include "braze/tuner/tuner.h"

namespace braze {

struct RegionForm {
  DType dtype = DType::kF32;
  Function function = Function::kNeg;
  bool is_reversed = false;
  std::string symbol = "n";
  std::string name = "negate";
};

// y = function(x)
inline Region pointwise_region(const RegionForm& form = {}) {
  const Dim count = Dim::symbol(form.symbol);
  const Dim at = Dim::index(0, count);
  const TensorType type{form.dtype, {count}};
  return {.domain = {count},
          .buffers = {{.type = type, .is_weight = true}, {.type = type, .is_written = true}},
          .body = {{Load{0, form.is_reversed ? count - 1 - at : at}, form.dtype},
                   {Apply{form.function}, compute_type(form.dtype), {0}},
                   {Store{1, at}, form.dtype, {1}}},
          .name = form.name};
}

struct Plant {
  std::string name;
  std::string statement;  // for element i of n
  double estimate_us = 10;
};
constexpr const char* kRight = "y[i] = -x[i];";
constexpr const char* kSlow = "for (int k = 0; k < 2000; ++k) ((volatile float*)y)[i] = -x[i];";
constexpr const char* kWrong = "y[i] = x[i];";

inline Candidate planted_candidate(const Plant& plant, const Region& region, const Target& target) {
  const char* head = target.is_gpu()
                         ? "__global__ void braze_kernel(Words words) { long long i = threadIdx.x, step = 256;"
                         : "void braze_kernel(const Words& words) { long long i = 0, step = 1;";
  const std::string text = fmt::format(
      "struct Words {{ float* x; float* y; long long n; }};\nextern \"C\" {}\n"
      "float* x = words.x; float* y = words.y; const long long n = words.n; for (; i < n; i += step) {{ {} }} }}\n",
      head, plant.statement);
  const KernelCall call{.arguments = {BufferRef{0}, BufferRef{1}, region.domain[0]}, .blocks = 1, .threads = 256};
  const KernelSource source{target.is_gpu() ? ToolchainKind::kNvrtc : ToolchainKind::kHost, "planted", text};
  return {.name = plant.name, .launches = {{.call = call, .source = source}}, .estimate_us = plant.estimate_us};
}

inline std::vector<Plant> plants;
inline std::vector<Plant> slow_plants;

template <const std::vector<Plant>& Plants>
std::vector<Candidate> propose_planted(const Region& region, const Workload& workload) {
  std::vector<Candidate> candidates;
  for (const Plant& plant : Plants) candidates.push_back(planted_candidate(plant, region, workload.target));
  return candidates;
}

constexpr Backend kPlanted{.name = "planted", .propose = propose_planted<plants>};
constexpr Backend kSlowPlanted{.name = "slow", .propose = propose_planted<slow_plants>, .is_slow_to_build = true};

// A machine with a cache of its own. Each run is as a new compile's.
struct Machine {
  struct Run : Tuning {
    int64_t kernels_compiled = 0;
    std::string notes;

    const std::string& winner() const { return choices.front().winner.name; }
    const CandidateSummary& candidate(const std::string& name) const {
      return choices.front().candidates.at(
          std::ranges::find(choices.front().candidates, name, &CandidateSummary::name) -
          choices.front().candidates.begin());
    }
  };

  Run run(std::span<const Problem> problems) {
    Run result;
    const Reporter reporter{.on_note = [&](std::string_view note) { result.notes += std::string(note) + "\n"; }};
    KernelBuilder builder(*target, resources, cache, reporter);
    static_cast<Tuning&>(result) = tune(problems, *target, options, builder, cache, reporter);
    result.kernels_compiled = builder.kernels_compiled();
    return result;
  }
  Run run(const RegionForm& form = {}, int64_t count = 1000) {
    const Region region = pointwise_region(form);
    return run(std::vector<Problem>{{&region, {{form.symbol, count}}}});
  }

  TemporaryFolder folder;
  Cache cache{folder / "cache", 1 << 30};
  const Target* target = &target_named("cpu");
  BuildResources resources{.jobs = 2};
  TuneOptions options{.backends = {&kPlanted},
                      .effort = Effort{kFastEffort.hopeless_ratio, kFastEffort.slow_builds, 0},
                      .device = {{"Model A", "cpu"}, true, "libraries 1"}};
};

inline testing::AssertionResult has(const std::string& text, std::string_view part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "\"" << part << "\" is not in: " << text;
}

}  // namespace braze
