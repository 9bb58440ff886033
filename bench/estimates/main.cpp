// braze-estimates: times the matmuls' candidates on a GPU, and with none reports on the cost model and fits it.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "braze/compiler/settings.h"
#include "braze/support/file.h"
#include "braze/support/text.h"
#include "estimates/stored_timings.h"

namespace braze::estimates {
namespace {

// A layer's matmuls share their builds over all these rows.
constexpr std::array<int64_t, 8> kRows{1, 12, 48, 130, 300, 700, 1500, 6000};

std::vector<Linear> linears_to_measure() {
  return {{"f16", "dense", 3072, 1024, "bias"},     {"f16", "dense", 4096, 1024, "gelu"},
          {"f16", "dense", 1024, 4096, "residual"}, {"bf16", "dense", 11008, 2048, "gate"},
          {"f16", "dense", 360, 360, "residual"},   {"f16", "dense", 1001, 2602, "residual"},
          {"f32", "dense", 3072, 768, "gelu"},      {"f32", "dense", 768, 3072, "residual"},
          {"f32", "dense", 386, 386, "bias"},       {"f32", "int4", 2048, 2048, "none"},
          {"f16", "int4", 4096, 11008, "residual"}, {"f16", "int4", 2304, 768, "bias"}};
}

// Writes the file again after each matmul, so that a run that is cut short leaves what it has.
void measure(const std::string& path) {
  Cache cache = Cache::from_environment();
  cache.make_private();
  const Reporter reporter{.on_note = [](std::string_view note) { fmt::print(stderr, "{}\n", note); }};
  const Settings settings = resolve({.backends = {"native", "cublaslt"}, .reporter = reporter}, cache);
  if (!settings.target.is_gpu()) fail("measuring needs a GPU");
  const Processor& gpu = settings.tuning.device.processor;
  KernelBuilder builder(settings.target, {.jobs = settings.jobs}, cache, reporter);
  std::string text;
  for (const Linear& linear : linears_to_measure()) {
    const FusedGraph fused = regions_of({&linear, 1});
    std::vector<Problem> problems;
    for (const int64_t rows : kRows) problems.push_back({&fused.regions.front().region, {{"rows", rows}}});
    const Tuning tuning = tune(problems, settings.target, settings.tuning, builder, cache, reporter);
    for (size_t i = 0; i < kRows.size(); ++i) {
      for (const CandidateSummary& each : tuning.choices[i].candidates) {
        // cuBLASLt's algorithms have one estimate, which is for its first.
        if (each.outcome != CandidateSummary::Outcome::kMeasured || each.name.find("algorithm") != std::string::npos)
          continue;
        const Timing timing{gpu.name, gpu.target,        linear,       kRows[i],
                            kRows[i], each.microseconds, each.backend, each.name};
        text += line_of(timing);
        if (&each == tuning.choices[i].candidates.data()) fmt::print("{}", line_of(timing));
      }
    }
    std::fflush(stdout);
    write_file(path, text);
  }
}

void report(const std::vector<Timing>& timings, const GemmCosts& costs) {
  const Accuracy accuracy = accuracy_of(timings, costs);
  fmt::print("| family | timings | estimate / time | spread | worst | at |\n|---|---:|---:|---:|---:|---|\n");
  for (const auto& [name, family] : accuracy.families) {
    fmt::print("| {} | {} | {:.2f} | {:.2f} | {:.2f} | {} |\n", name, family.count, family.bias, family.spread,
               family.worst, family.worst_problem);
  }
  for (const auto& [choice, regret] : accuracy.regrets) {
    if (regret > 1.15) fmt::print("{:.2f}x the fastest at {}\n", regret, choice);
  }
  fmt::print("Timings of candidates that are no longer proposed: {}\n", accuracy.stale);
}

// Each timing, behind its estimate.
void list(const std::vector<Timing>& timings) {
  const std::vector<std::optional<double>> estimates = estimates_of(timings, kGemmCosts);
  for (size_t i = 0; i < timings.size(); ++i) fmt::print("{:.2f}\t{}", estimates[i].value_or(NAN), line_of(timings[i]));
}

using Coefficients = std::array<double, sizeof(GemmCosts) / sizeof(double)>;

// Gauss-Newton on the logarithms of both the coefficients and the estimates. Each step is also held to the present
// coefficients, so one that the timings say little of stays where it is.
GemmCosts fit(const std::vector<Timing>& timings) {
  constexpr int kSteps = 3;
  constexpr double kNudge = 0.05;
  constexpr double kPull = 0.05;  // against that of one timing
  const auto start = std::bit_cast<Coefficients>(kGemmCosts);
  const auto costs_at = [&](Coefficients moved) {
    for (size_t i = 0; i < moved.size(); ++i) moved[i] = start[i] * std::exp(moved[i]);
    return std::bit_cast<GemmCosts>(moved);
  };
  // It matters little how far behind a slow candidate is.
  std::map<std::string, double> fastest;
  for (const Timing& timing : timings) {
    double& least = fastest.try_emplace(timing.problem() + timing.family(), INFINITY).first->second;
    least = std::min(least, timing.microseconds);
  }
  // NaN where the candidate isn't proposed.
  const auto errors_at = [&](const Coefficients& moved) {
    std::vector<double> errors;
    for (const std::optional<double> estimate : estimates_of(timings, costs_at(moved))) {
      const Timing& timing = timings[errors.size()];
      const double weight = fastest.at(timing.problem() + timing.family()) / timing.microseconds;
      errors.push_back(weight * std::log(estimate.value_or(NAN) / timing.microseconds));
    }
    return errors;
  };
  const auto or_zero = [](double x) { return std::isnan(x) ? 0 : x; };
  Coefficients moved{};
  for (int step = 0; step < kSteps; ++step) {
    std::vector<double> errors = errors_at(moved);
    std::vector<std::vector<double>> slopes;
    for (size_t i = 0; i < moved.size(); ++i) {
      Coefficients nudged = moved;
      nudged[i] += kNudge;
      std::vector<double>& slope = slopes.emplace_back(errors_at(nudged));
      std::ranges::transform(slope, errors, slope.begin(),
                             [&](double to, double from) { return or_zero(to - from) / kNudge; });
    }
    std::ranges::transform(errors, errors.begin(), or_zero);
    // The linear problem, a coefficient at a time.
    for (size_t turn = 0; turn < 200 * moved.size(); ++turn) {
      const size_t i = turn % moved.size();
      const auto along = [&](const std::vector<double>& other) {
        return std::inner_product(other.begin(), other.end(), slopes[i].begin(), 0.0);
      };
      const double change = -(along(errors) + kPull * moved[i]) / (along(slopes[i]) + kPull);
      moved[i] += change;
      for (size_t j = 0; j < errors.size(); ++j) errors[j] += change * slopes[i][j];
    }
  }
  return costs_at(moved);
}

void print(const GemmCosts& costs) {
  std::string_view names =
      visit_fields(costs, [](auto /*type*/, const char* all, const auto&... /*fields*/) { return all; });
  fmt::print("\nconst GemmCosts kGemmCosts{{\n");
  for (const double value : std::bit_cast<Coefficients>(costs)) {
    const std::string_view name = names.substr(0, names.find(", "));
    names.remove_prefix(std::min(names.size(), name.size() + 2));
    fmt::print("    .{} = {:.{}f},\n", name, value, value < 10 ? 2 : 0);
  }
  fmt::print("}};\n");
}

void run(const std::vector<std::string>& arguments) {
  const std::string command = arguments.empty() ? "report" : arguments[0];
  if (command == "measure" && arguments.size() == 2) return measure(arguments[1]);
  if (command != "report" && command != "list" && command != "fit") {
    fail("usage: braze-estimates measure FILE, or report [FILE...], or list [FILE...], or fit [FILE...]");
  }
  std::vector<std::string> files{kStoredWinners, kStoredCandidates};
  if (arguments.size() > 1) files.assign(arguments.begin() + 1, arguments.end());
  std::vector<Timing> timings;
  for (const std::string& file : files) std::ranges::move(read_timings(file), std::back_inserter(timings));
  if (command == "list") return list(timings);
  const GemmCosts costs = command == "fit" ? fit(timings) : kGemmCosts;
  report(timings, costs);
  if (command == "fit") print(costs);
}

}  // namespace
}  // namespace braze::estimates

int main(int count, char** arguments) {
  try {
    braze::estimates::run({arguments + 1, arguments + count});
  } catch (const braze::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
