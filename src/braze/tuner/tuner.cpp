#include "braze/tuner/tuner.h"

#include <algorithm>
#include <set>

#include "braze/plan/inspect.h"
#include "braze/plan/serialize.h"
#include "braze/support/sha256.h"
#include "braze/support/text.h"
#include "braze/tuner/contest.h"
#include "braze/tuner/lone_plan.h"
#include "braze/tuner/shortlist.h"
#include "braze/tuner/worker.h"

namespace braze {
namespace {

bool awaits_trial(const Entrant& entrant) { return entrant.is_shortlisted && !entrant.verdict; }

bool needs_trial(const Contest* contest) {
  return contest->why_unmeasurable.empty() && std::ranges::any_of(contest->entrants, awaits_trial);
}

// Of all that the region stores or computes.
DType coarsest_float(const Region& region) {
  std::set<DType> types;
  for (const RegionBuffer& buffer : region.buffers) types.insert(buffer.type.dtype);
  for (const ScalarProgram* program : region.programs()) {
    for (const Instruction& instruction : *program) types.insert(instruction.dtype);
  }
  if (region.is<MatMul>()) types.insert(region.matmul().product_type);
  for (const DType dtype : {DType::kBF16, DType::kF16, DType::kF32}) {
    if (types.contains(dtype)) return dtype;
  }
  return DType::kF64;
}

std::optional<QuantizedBuffers> quantized_buffers(const Region& region) {
  const PackedWeight* packed = region.packed();
  if (packed == nullptr) return std::nullopt;
  return QuantizedBuffers{packed->format.bits, region.matmul().right.buffer, packed->scales, packed->zeros};
}

std::optional<CachePlaces> cache_places(const Problem& problem) {
  const auto* cached = problem.region->as<CachedAttention>();
  if (cached == nullptr) return std::nullopt;
  return CachePlaces{cached->places, (cached->typical_keys - problem.region->domain[1]).evaluate(problem.symbols)};
}

std::string describe(const Problem& problem) {
  const std::string shape = to_string(problem.symbols);
  return in_quotes(problem.region->name) + (shape.empty() ? "" : " at " + shape);
}

class Tuner {
 public:
  Tuner(const TuneOptions& options, KernelBuilder& builder, Cache& cache, const Reporter& reporter)
      : options_(options), venue_(options.venue), builder_(builder), cache_(cache), reporter_(reporter) {}

  Tuning run(std::span<const Problem> problems, const Target& target) {
    contests_.reserve(problems.size());
    for (const Problem& problem : problems) {
      Contest& contest = contests_.emplace_back(problem, target, options_);
      if (options_.effort && contest.is_contested()) contested_.push_back(&contest);
    }
    if (!venue_.processor.name.empty()) {
      for (Contest* contest : contested_) look_up(*contest);
    }
    if (options_.effort) shortlist(contested_, *options_.effort);
    if (venue_.is_here) measure();
    if (options_.require_tuned) expect_all_measured();  // now, so that failing costs no builds
    build_winners();
    if (options_.require_tuned) expect_all_measured();
    report_drops();
    report_estimates();
    for (Contest& contest : contests_) result_.choices.push_back(contest.choice(venue_.processor.name));
    return std::move(result_);
  }

 private:
  Plan plan_of(const Contest& contest, const Candidate& candidate) {
    return lone_plan(*contest.problem.region, candidate, contest.workload, builder_);
  }

  std::string key_of(const Contest& contest, const Candidate& candidate) {
    return sha256(serialize(plan_of(contest, candidate)).metadata);
  }

  std::string tools_of(const Candidate& candidate) {
    std::string compilers;
    for (const KernelSource* source : sources_of(candidate)) compilers += builder_.fingerprint(source->toolchain);
    return sha256_of_parts({compilers, venue_.libraries});
  }

  // The reference spells out the region's work in full, and unlike the region it names no symbol.
  void look_up(Contest& contest) {
    contest.work = key_of(contest, contest.reference);
    for (Entrant& entrant : contest.entrants) entrant.key = key_of(contest, entrant.candidate);
    if (!records_.contains(contest.work)) records_[contest.work] = load_timings(cache_, venue_.processor, contest.work);
    result_.cache_hits += recall(contest);
  }

  // Returns how many verdicts it found.
  int64_t recall(Contest& contest) {
    const Records& records = records_.at(contest.work);
    int64_t found = 0;
    for (Entrant& entrant : contest.entrants) {
      const auto record = records.find(entrant.key);
      if (entrant.verdict || record == records.end()) continue;
      if (venue_.is_here && record->second.tools != tools_of(entrant.candidate)) continue;
      entrant.verdict = record->second.verdict;
      ++found;
    }
    return found;
  }

  void remember(const Contest& contest, const std::vector<Entrant*>& judged) {
    Records lasting;
    for (const Entrant* entrant : judged) {
      const Candidate& candidate = entrant->candidate;
      const Record record{candidate.backend + " " + candidate.name, tools_of(candidate), *entrant->verdict};
      records_[contest.work][entrant->key] = record;
      if (record.verdict.is_lasting) lasting[entrant->key] = record;
    }
    if (!lasting.empty()) store_timings(cache_, venue_.processor, contest.work, lasting);
  }

  // All builds end before any race starts, so that none disturbs a timing.
  void measure() {
    while (true) {
      std::vector<Contest*> open;
      for (Contest* contest : contested_) {
        call_up_reserve(*contest);
        if (needs_trial(contest)) open.push_back(contest);
      }
      if (open.empty()) return;
      find_worker();  // so that its absence costs no builds
      build_for_trials(open);
      reporter_.progress("measuring kernels", 0, std::ssize(open));
      for (int64_t done = 0; Contest * contest : open) {
        recall(*contest);  // an earlier contest may have been over the same work
        if (needs_trial(contest)) hold_trial(*contest);
        reporter_.progress("measuring kernels", ++done, std::ssize(open));
      }
    }
  }

  void build_for_trials(std::span<Contest* const> contests) {
    std::vector<const Entrant*> entrants;
    std::vector<const Candidate*> references;
    for (Contest* contest : contests) {
      for (const Entrant& entrant : contest->entrants) {
        if (awaits_trial(entrant)) entrants.push_back(&entrant);
      }
      if (contest->is_measured()) entrants.push_back(contest->leader());  // the yardstick
      references.push_back(&contest->reference);
    }
    build(entrants, references);
  }

  void build(const std::vector<const Entrant*>& entrants, std::span<const Candidate* const> others = {}) {
    std::vector<const KernelSource*> sources;
    for (const Entrant* entrant : entrants)
      std::ranges::copy(sources_of(entrant->candidate), std::back_inserter(sources));
    for (const Candidate* candidate : others) std::ranges::copy(sources_of(*candidate), std::back_inserter(sources));
    builder_.build(sources);
  }

  // Returns why not, if it didn't build.
  std::optional<Verdict> enter(Trial& trial, const Contest& contest, const Candidate& candidate) {
    Plan plan = plan_of(contest, candidate);
    try {
      for (size_t i = 0; const KernelSource* source : sources_of(candidate))
        plan.kernels[i++].image = builder_.image(*source);
    } catch (const Error& error) {
      return dropped_for("failed to build", error.what());
    }
    trial.plans.push_back(std::move(plan));
    return std::nullopt;
  }

  // The card may be hotter or cooler than when the cached times were taken, so their best runs again beside the new.
  Entrant* enter_yardstick(Trial& trial, Contest& contest) {
    if (!contest.is_measured()) return nullptr;
    Entrant* const best = contest.leader();
    build({best});
    return enter(trial, contest, best->candidate) ? nullptr : best;
  }

  void hold_trial(Contest& contest) {
    Trial trial{.precision = coarsest_float(*contest.problem.region),
                .budget_seconds = options_.effort->race_seconds,
                .library_paths = venue_.library_paths,
                .quantized = quantized_buffers(*contest.problem.region),
                .places = cache_places(contest.problem)};
    if (const std::optional<Verdict> failure = enter(trial, contest, contest.reference)) {
      contest.why_unmeasurable = "the reference " + failure->why_dropped;
      return;
    }
    std::vector<Entrant*> unbuilt;
    std::vector<Entrant*> racing;
    for (Entrant& entrant : contest.entrants) {
      if (!awaits_trial(entrant)) continue;
      entrant.verdict = enter(trial, contest, entrant.candidate);
      (entrant.verdict ? unbuilt : racing).push_back(&entrant);
    }
    remember(contest, unbuilt);
    if (racing.empty()) return;
    Entrant* const yardstick = enter_yardstick(trial, contest);

    auto [verdicts, why_refused] = worker_.hold(std::move(trial), patience_for(contest));
    contest.why_unmeasurable = std::move(why_refused);
    if (!contest.why_unmeasurable.empty()) return;
    result_.candidates_measured += std::ssize(racing);
    double scale = 1;
    if (yardstick != nullptr && verdicts.back().is_dropped()) {
      racing.push_back(yardstick);
    } else if (yardstick != nullptr && verdicts.back().microseconds > 0) {
      scale = yardstick->verdict->microseconds / verdicts.back().microseconds;
    }
    for (size_t i = 0; i < racing.size(); ++i) {
      verdicts[i].microseconds *= scale;
      racing[i]->verdict = std::move(verdicts[i]);
    }
    remember(contest, racing);
  }

  Worker::Duration patience_for(const Contest& contest) const {
    constexpr double kAllowance = 100;  // for an estimate that is far out
    const double slowest = std::max(contest.reference.estimate_us, contest.entrants.back().candidate.estimate_us);
    return options_.patience + Worker::Duration(static_cast<int64_t>(std::min(kAllowance * slowest / 1e3, 3600e3)));
  }

  // One that was chosen by estimate, or by another machine's timings, may yet fail to build. Then the next is.
  void build_winners() {
    std::exception_ptr first_failure;
    for (bool is_settled = false; !is_settled;) {
      std::vector<Entrant*> leaders;
      for (Contest& contest : contests_) {
        if (contest.leader() == nullptr && !contest.fall_back()) give_up(contest, first_failure);
        leaders.push_back(contest.leader());
      }
      build({leaders.begin(), leaders.end()});
      is_settled = true;
      for (Entrant* leader : leaders) {
        try {
          for (const KernelSource* source : sources_of(leader->candidate)) builder_.image(*source);
        } catch (const Error& error) {
          leader->verdict = dropped_for("failed to build", error.what());
          if (!first_failure) first_failure = std::current_exception();
          is_settled = false;
        }
      }
    }
  }

  [[noreturn]] static void give_up(const Contest& contest, const std::exception_ptr& build_failure) {
    if (build_failure) std::rethrow_exception(build_failure);
    const Entrant& first = *std::ranges::find_if(contest.entrants, &Entrant::is_dropped);
    fail("every candidate for {} was dropped: {} {}. Run `braze cache clear` to try them again.",
         describe(contest.problem), in_quotes(first.candidate.name), first.verdict->why_dropped);
  }

  std::string why_estimated(const Contest& contest) const {
    if (!contest.why_unmeasurable.empty()) return contest.why_unmeasurable;
    if (venue_.is_here) return "every candidate that was tried was dropped";
    if (venue_.processor.name.empty()) return venue_.why_absent;
    return fmt::format(
        "the cache lacks their timings on the {}. Compile this model there, with these options, and import its timings",
        venue_.processor.name);
  }

  void expect_all_measured() const {
    const auto estimated = std::ranges::find_if_not(contested_, &Contest::is_measured);
    if (estimated == contested_.end()) return;
    fail("--require-tuned is given, but kernels such as {} would be chosen by estimate, since {}.",
         describe((*estimated)->problem), why_estimated(**estimated));
  }

  void report_drops() const {
    std::set<std::string> said;
    for (const Contest& contest : contests_) {
      for (const Entrant& entrant : contest.entrants) {
        const Candidate& candidate = entrant.candidate;
        const std::string name = fmt::format("{} [{}]", in_quotes(candidate.name), candidate.backend);
        if (!entrant.is_dropped() || !said.insert(name + contest.problem.region->name).second) continue;
        reporter_.note(
            fmt::format("dropped {} for {}: it {}", name, describe(contest.problem), entrant.verdict->why_dropped));
      }
    }
  }

  void report_estimates() const {
    std::map<std::string, size_t> counts;  // by reason
    int64_t untimed = 0;
    for (const Contest* contest : contested_) {
      if (!contest->is_measured()) ++counts[why_estimated(*contest)];
      if (contest->is_measured() && !venue_.is_here) untimed += std::ranges::count_if(contest->entrants, awaits_trial);
    }
    for (const auto& [reason, count] : counts) {
      const std::string some =
          count == contested_.size() ? "" : fmt::format("in {} of {} cases ", count, contested_.size());
      reporter_.note(fmt::format("{}kernels are chosen by estimate, since {}", some, reason));
    }
    if (untimed > 0) {
      reporter_.note(fmt::format("the cache lacks the timings of {} more candidates on the {}, so they can't win",
                                 untimed, venue_.processor.name));
    }
  }

  const TuneOptions& options_;
  const Venue& venue_;
  KernelBuilder& builder_;
  Cache& cache_;
  const Reporter& reporter_;
  std::vector<Contest> contests_;
  std::vector<Contest*> contested_;         // those that measuring could decide
  std::map<std::string, Records> records_;  // by work
  Worker worker_;
  Tuning result_;
};

}  // namespace

Tuning tune(std::span<const Problem> problems, const Target& target, const TuneOptions& options, KernelBuilder& builder,
            Cache& cache, const Reporter& reporter) {
  return Tuner(options, builder, cache, reporter).run(problems, target);
}

}  // namespace braze
