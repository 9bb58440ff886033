#include "estimates/stored_timings.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "braze/backends/backend.h"
#include "braze/support/file.h"
#include "braze/support/parallel.h"
#include "braze/support/text.h"

namespace braze::estimates {
namespace {

// The places of each problem's timings.
std::vector<std::vector<size_t>> by_problem(const std::vector<Timing>& timings) {
  std::map<std::string, std::vector<size_t>> places;
  for (size_t i = 0; i < timings.size(); ++i)
    places[fmt::format("{} {}", timings[i].problem(), timings[i].tuned_rows)].push_back(i);
  std::vector<std::vector<size_t>> problems;
  for (auto& [name, own] : places) problems.push_back(std::move(own));
  return problems;
}

bool is_timed_by(const Candidate& candidate, const Timing& timing) {
  if (timing.backend == kBest) return true;
  return candidate.backend == timing.backend && (timing.candidate == kBest || candidate.name == timing.candidate);
}

}  // namespace

std::string Timing::problem() const {
  return fmt::format("{} x {} x {}, {} on {} weights, epilogue {}, on the {} as {}", rows, linear.channels,
                     linear.depth, linear.type, linear.weights, linear.epilogue, gpu, target);
}

std::string Timing::family() const {
  const std::string kernel = backend == "native" ? candidate.substr(0, candidate.find(' ')) : backend;
  return fmt::format("{}, {} on {} weights", kernel, linear.type, linear.weights);
}

std::vector<Timing> read_timings(const std::string& path) {
  std::istringstream file(read_file(path, "the stored timings"));
  std::vector<Timing> timings;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    std::istringstream fields(line);
    Timing& timing = timings.emplace_back();
    Linear& linear = timing.linear;
    std::getline(fields, timing.gpu, '\t') >> timing.target >> linear.type >> linear.weights >> linear.channels >>
        linear.depth >> linear.epilogue >> timing.rows >> timing.tuned_rows >> timing.microseconds >> timing.backend >>
        std::ws;
    if (!std::getline(fields, timing.candidate) || timing.microseconds <= 0) {
      fail("{} has a line that is no timing: {}", in_quotes(path), in_quotes(line));
    }
  }
  return timings;
}

std::string line_of(const Timing& timing) {
  const Linear& linear = timing.linear;
  return fmt::format("{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{}\t{:.2f}\t{}\t{}\n", timing.gpu, timing.target, linear.type,
                     linear.weights, linear.channels, linear.depth, linear.epilogue, timing.rows, timing.tuned_rows,
                     timing.microseconds, timing.backend, timing.candidate);
}

Target target_of(const std::string& gpu, const std::string& target) {
  Target card = target_named(target);
  if (gpu.find("H200") != std::string::npos) card.bytes_per_second = 4.8e12;
  return card;
}

std::vector<std::optional<double>> estimates_of(const std::vector<Timing>& timings, const GemmCosts& costs) {
  std::map<Linear, FusedGraph> graphs;
  for (const Timing& timing : timings) {
    if (!graphs.contains(timing.linear)) graphs[timing.linear] = regions_of({&timing.linear, 1});
  }
  const std::vector<std::vector<size_t>> problems = by_problem(timings);
  std::vector<std::optional<double>> estimates(timings.size());
  parallel_for(std::ssize(problems), core_count(), [&](int64_t problem) {
    const Timing& first = timings[problems[problem].front()];
    const Target target = target_of(first.gpu, first.target);
    const SymbolValues shape{{"rows", first.rows}};
    const SymbolValues tuned{{"rows", first.tuned_rows}};
    std::map<size_t, double> lowest;  // for each timing, at the tuned shape
    for (const Backend& backend : all_backends()) {
      const auto is_wanted = [&](size_t i) {
        return timings[i].backend == kBest || timings[i].backend == backend.name;
      };
      if (!backend.is_for_gpu || backend.is_slow_to_build || std::ranges::none_of(problems[problem], is_wanted))
        continue;
      const Region& region = graphs.at(first.linear).regions.front().region;
      const std::vector<Candidate> offered = backend.candidates(region, {target, tuned, costs});
      const std::vector<Candidate> run =
          shape == tuned ? offered : backend.candidates(region, {target, shape, costs, &tuned});
      for (size_t place = 0; place < offered.size(); ++place) {
        for (const size_t i : problems[problem]) {
          if (!is_timed_by(offered[place], timings[i]) || (estimates[i] && lowest[i] <= offered[place].estimate_us))
            continue;
          lowest[i] = offered[place].estimate_us;
          estimates[i] = run[place].estimate_us;
        }
      }
    }
  });
  return estimates;
}

Accuracy accuracy_of(const std::vector<Timing>& timings, const GemmCosts& costs) {
  const std::vector<std::optional<double>> estimates = estimates_of(timings, costs);
  Accuracy accuracy{.stale = std::ranges::count_if(estimates, std::logical_not())};
  std::map<std::string, std::pair<double, double>> sums;  // of the logarithms, and of their squares
  for (size_t i = 0; i < timings.size(); ++i) {
    if (!estimates[i]) continue;
    const double error = std::log(*estimates[i] / timings[i].microseconds);
    Accuracy::Family& family = accuracy.families[timings[i].family()];
    auto& [sum, squares] = sums[timings[i].family()];
    const auto count = static_cast<double>(++family.count);
    family.bias = std::exp((sum += error) / count);
    family.spread = std::exp(std::sqrt((squares += error * error) / count));
    if (std::abs(error) < std::abs(std::log(family.worst))) continue;
    family.worst = std::exp(error);
    family.worst_problem = timings[i].problem();
  }
  for (std::vector<size_t>& places : by_problem(timings)) {
    std::erase_if(places, [&](size_t i) { return !estimates[i] || timings[i].candidate == kBest; });
    if (places.size() < 2) continue;
    const Timing& chosen = timings[std::ranges::min(places, {}, [&](size_t i) { return *estimates[i]; })];
    const Timing& fastest = timings[std::ranges::min(places, {}, [&](size_t i) { return timings[i].microseconds; })];
    const std::string choice = fmt::format("{}: {}, and not {}", chosen.problem(), chosen.candidate, fastest.candidate);
    accuracy.regrets[choice] = chosen.microseconds / fastest.microseconds;
  }
  return accuracy;
}

}  // namespace braze::estimates
