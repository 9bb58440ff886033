#include "braze/compiler/advice.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "braze/plan/inspect.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// Less than this, at the shape that a kernel was chosen for, is a few launches' time with any kernel.
constexpr double kRealFlops = 1e8;
constexpr double kRealMicroseconds = 25;

bool is_mostly_f32(std::span<const Problem> problems, const Target& target) {
  double in_f32 = 0;
  double in_others = 0;
  for (const Problem& problem : problems) {
    const Region& region = *problem.region;
    if (!region.multiplies_matrices()) continue;
    (region.matrix_type() == DType::kF32 ? in_f32 : in_others) += Workload{target, problem.symbols}(region.flops());
  }
  return in_f32 > std::max(in_others, kRealFlops);
}

bool is_plain(std::string_view candidate) { return candidate.starts_with("plain_"); }

// Not one that has beaten a tuned kernel.
bool has_only_plain_kernel(const Choice& choice) {
  return std::ranges::all_of(choice.candidates, [](const CandidateSummary& candidate) {
    return is_plain(candidate.name) || candidate.outcome == CandidateSummary::Outcome::kDropped;
  });
}

std::string why_plain(const Problem& problem, const Choice& choice, const Target& target) {
  const Region& region = *problem.region;
  if (std::ranges::count(choice.candidates, CandidateSummary::Outcome::kDropped, &CandidateSummary::outcome) > 0) {
    return "the tuned kernels were dropped";
  }
  for (const Backend& backend : all_backends()) {
    if (!backend.is_for_gpu || backend.is_complete || backend.is_slow_to_build) continue;
    if (backend.candidates(region, {target, problem.symbols}).empty()) continue;
    return fmt::format("no tuned native kernel takes its types and layout. Name {} in --backends", backend.name);
  }
  if (region.is_grouped()) return "the tuned kernels take experts only in 16 bits, with inputs in multiples of 8";
  const std::string_view type = name_of(region.matrix_type());
  if (region.is<MatMul>() && is_float(region.matrix_type()) && !provably_le(1, region.depth())) {
    return fmt::format("its inner size, {}, may be 0. Bound it with --dim", printable(region.depth().str()));
  }
  if (region.is<MatMul>() || region.matrix_type() == DType::kF64) return fmt::format("no tuned kernel takes {}", type);
  for (const Dim head : {region.depth(), region.domain[2]}) {
    if (!head.is_constant())
      return fmt::format("its heads' size, {}, isn't fixed. Pin it with --dim", printable(head.str()));
    if (head.value() % 8 != 0) return fmt::format("its heads' size, {}, isn't a multiple of 8", head);
  }
  return fmt::format("no tuned kernel takes {} heads of {} in this layout", type,
                     std::max(region.depth().value(), region.domain[2].value()));
}

void report_plain_kernels(std::span<const Problem> problems, std::span<const Choice> choices, const Target& target,
                          const Reporter& reporter) {
  const auto time_of = [&](size_t i) { return choices[i].candidates.front().microseconds; };
  std::map<std::string, size_t> slowest;  // for each reason
  for (size_t i = 0; i < problems.size(); ++i) {
    if (!has_only_plain_kernel(choices[i]) || time_of(i) < kRealMicroseconds) continue;
    size_t& known = slowest.try_emplace(why_plain(problems[i], choices[i], target), i).first->second;
    if (time_of(i) > time_of(known)) known = i;
  }
  for (const auto& [why, i] : slowest) {
    const std::string shape = to_string(problems[i].symbols);
    reporter.note(fmt::format("{} takes about {:.0f} us{} in the slow kernel {}, since {}.",
                              in_quotes(problems[i].region->name), time_of(i), shape.empty() ? "" : " at " + shape,
                              choices[i].winner.name.substr(0, choices[i].winner.name.find(' ')), why));
  }
}

}  // namespace

void advise(std::span<const Problem> problems, std::span<const Choice> choices, const Target& target,
            const CompileOptions& options) {
  if (!target.is_gpu()) return;
  static std::atomic<bool> has_explained_f16 = false;
  if (options.precision == "keep" && is_mostly_f32(problems, target) && !has_explained_f16.exchange(true)) {
    options.reporter.note(
        "this model multiplies in f32. With --precision f16 a GPU multiplies several times as fast, and keeps about "
        "three digits. --precision f32 stays in f32 without this note.");
  }
  report_plain_kernels(problems, choices, target, options.reporter);
}

}  // namespace braze
