#include "braze/tuner/tuner.h"

#include <algorithm>
#include <set>

#include "braze/backends/typical_lengths.h"
#include "braze/plan/inspect.h"
#include "braze/plan/serialize.h"
#include "braze/support/sha256.h"
#include "braze/support/text.h"
#include "braze/tuner/candidate_set.h"
#include "braze/tuner/lone_plan.h"
#include "braze/tuner/measuring_turn.h"
#include "braze/tuner/shortlist.h"
#include "braze/tuner/worker.h"

namespace braze {
namespace {

bool awaits_measurement(const TrackedCandidate& candidate) {
  return candidate.is_shortlisted && !candidate.measurement;
}

bool needs_measurement(const CandidateSet* set) {
  return set->why_unmeasurable.empty() && std::ranges::any_of(set->candidates, awaits_measurement);
}

// Of all that the region stores or computes.
DType coarsest_float(const Region& region) {
  std::set<DType> types;
  for (const RegionBuffer& buffer : region.buffers) types.insert(buffer.type.dtype);
  for (const ScalarProgram* program : region.programs()) {
    for (const Instruction& instruction : *program) types.insert(instruction.dtype);
  }
  if (region.is<MatMul>()) types.insert(region.matmul().product_type);
  if (region.multiplies_matrices()) types.erase(DType::kE4M3);  // all candidates read the same codes
  for (const DType dtype : {DType::kE4M3, DType::kBF16, DType::kF16, DType::kF32}) {
    if (types.contains(dtype)) return dtype;
  }
  return DType::kF64;
}

std::optional<QuantizedBuffers> quantized_buffers(const Region& region) {
  const PackedWeight* packed = region.packed();
  if (packed == nullptr) return std::nullopt;
  return QuantizedBuffers{packed->format.bits, region.matmul().right.buffer, packed->scales, packed->zeros};
}

std::vector<const KernelSource*> all_sources(std::span<const Candidate* const> candidates) {
  std::vector<const KernelSource*> sources;
  for (const Candidate* candidate : candidates) std::ranges::copy(sources_of(*candidate), std::back_inserter(sources));
  return sources;
}

std::string describe(const Problem& problem) {
  const std::string shape = to_string(problem.symbols);
  return in_quotes(problem.region->name) + (shape.empty() ? "" : " at " + shape);
}

class Tuner {
 public:
  Tuner(const TuneOptions& options, KernelBuilder& builder, Cache& cache, const Reporter& reporter)
      : options_(options), device_(options.device), builder_(builder), cache_(cache), reporter_(reporter) {}

  Tuning run(std::span<const Problem> problems, const Target& target) {
    sets_.reserve(problems.size());
    for (const Problem& problem : problems) {
      CandidateSet& set = sets_.emplace_back(problem, target, options_);
      if (options_.effort && set.has_alternatives()) with_alternatives_.push_back(&set);
    }
    if (!device_.processor.name.empty()) {
      for (CandidateSet* set : with_alternatives_) look_up(*set);
    }
    if (options_.effort) shortlist(with_alternatives_, *options_.effort);
    if (device_.is_here && target.is_gpu()) start_lone_candidates();
    if (device_.is_here) measure();
    if (options_.require_tuned) expect_all_measured();  // now, so that failing costs no builds
    build_winners();
    if (options_.require_tuned) expect_all_measured();
    report_drops();
    report_estimates();
    for (CandidateSet& set : sets_) result_.choices.push_back(set.choice(device_.processor.name));
    return std::move(result_);
  }

 private:
  Plan plan_of(const CandidateSet& set, const Candidate& candidate) {
    return lone_plan(*set.problem.region, candidate, set.workload, builder_);
  }

  std::string key_of(const CandidateSet& set, const Candidate& candidate) {
    return sha256(serialize(plan_of(set, candidate)).metadata);
  }

  std::string tools_of(const Candidate& candidate) {
    std::string compilers;
    for (const KernelSource* source : sources_of(candidate)) compilers += builder_.fingerprint(source->toolchain);
    return sha256_of_parts({compilers, device_.libraries});
  }

  // The reference spells out the region's work in full, and unlike the region it names no symbol.
  void look_up(CandidateSet& set) {
    set.work = key_of(set, set.reference);
    for (TrackedCandidate& candidate : set.candidates) candidate.key = key_of(set, candidate);
    if (!records_.contains(set.work)) records_[set.work] = load_timings(cache_, device_.processor, set.work);
    result_.cache_hits += recall(set);
  }

  // Returns how many measurements it found.
  int64_t recall(CandidateSet& set) {
    const Records& records = records_.at(set.work);
    int64_t found = 0;
    for (TrackedCandidate& candidate : set.candidates) {
      const auto record = records.find(candidate.key);
      if (candidate.measurement || record == records.end()) continue;
      if (device_.is_here && record->second.tools != tools_of(candidate)) continue;
      candidate.measurement = record->second.measurement;
      ++found;
    }
    return found;
  }

  void remember(const CandidateSet& set, const std::vector<TrackedCandidate*>& measured) {
    Records lasting;
    for (const TrackedCandidate* candidate : measured) {
      const Record record{candidate->backend + " " + candidate->name, tools_of(*candidate), *candidate->measurement};
      records_[set.work][candidate->key] = record;
      if (record.measurement.is_lasting) lasting[candidate->key] = record;
    }
    if (!lasting.empty()) store_timings(cache_, device_.processor, set.work, lasting);
  }

  void start_lone_candidates() {
    for (const CandidateSet& set : sets_) {
      if (set.candidates.size() == 1) builder_.start(sources_of(set.candidates.front()));
    }
  }

  // A GPU measures while later sets' kernels are built. On the CPU those builds would disturb the timings.
  void measure() {
    while (true) {
      std::vector<CandidateSet*> open;
      for (CandidateSet* set : with_alternatives_) {
        extend_shortlist(*set);
        if (needs_measurement(set)) open.push_back(set);
      }
      if (open.empty()) return;
      find_worker();  // so that its absence costs no builds
      const std::vector<const KernelSource*> sources = sources_to_measure(open);
      open.front()->workload.target.is_gpu() ? builder_.start(sources) : builder_.build(sources);
      for (int64_t done = 0; CandidateSet * set : open) {
        const auto show = [&] { reporter_.progress("measuring kernels", done, std::ssize(open)); };
        builder_.build(sources_to_measure({&set, 1}));
        if (!builder_.report_if_busy()) show();
        const MeasuringTurn turn(show);
        recall(*set);  // an earlier set may have been over the same work
        if (needs_measurement(set)) measure_set(*set);
        ++done;
      }
    }
  }

  static std::vector<const KernelSource*> sources_to_measure(std::span<CandidateSet* const> sets) {
    std::vector<const Candidate*> candidates;
    for (CandidateSet* set : sets) {
      for (const TrackedCandidate& candidate : set->candidates) {
        if (awaits_measurement(candidate)) candidates.push_back(&candidate);
      }
      if (set->is_measured()) candidates.push_back(set->best());  // the baseline
      candidates.push_back(&set->reference);
    }
    return all_sources(candidates);
  }

  void build(const std::vector<const Candidate*>& candidates) { builder_.build(all_sources(candidates)); }

  // Returns why not, if it didn't build.
  std::optional<Measurement> add_plan(MeasureRequest& request, const CandidateSet& set, const Candidate& candidate) {
    Plan plan = plan_of(set, candidate);
    try {
      for (size_t i = 0; const KernelSource* source : sources_of(candidate))
        plan.kernels[i++].image = builder_.image(*source);
    } catch (const Error& error) {
      return dropped_for("failed to build", error.what());
    }
    request.plans.push_back(std::move(plan));
    return std::nullopt;
  }

  // The card may be hotter or cooler than when the cached times were taken, so their best runs again beside the new.
  TrackedCandidate* add_baseline(MeasureRequest& request, CandidateSet& set) {
    if (!set.is_measured()) return nullptr;
    TrackedCandidate* const best = set.best();
    build({best});
    return add_plan(request, set, *best) ? nullptr : best;
  }

  void measure_set(CandidateSet& set) {
    MeasureRequest request{.precision = coarsest_float(*set.problem.region),
                           .budget_seconds = options_.effort->extra_seconds,
                           .ordinal = device_.ordinal,
                           .library_paths = device_.library_paths,
                           .quantized = quantized_buffers(*set.problem.region),
                           .integers = typical_lengths(*set.problem.region, set.problem.symbols)};
    if (const std::optional<Measurement> failure = add_plan(request, set, set.reference)) {
      set.why_unmeasurable = "the reference " + failure->why_dropped;
      return;
    }
    std::vector<TrackedCandidate*> unbuilt;
    std::vector<TrackedCandidate*> timed;
    for (TrackedCandidate& candidate : set.candidates) {
      if (!awaits_measurement(candidate)) continue;
      candidate.measurement = add_plan(request, set, candidate);
      (candidate.measurement ? unbuilt : timed).push_back(&candidate);
    }
    remember(set, unbuilt);
    if (timed.empty()) return;
    TrackedCandidate* const baseline = add_baseline(request, set);

    auto [measurements, why_refused] = worker_.measure(std::move(request), patience_for(set));
    set.why_unmeasurable = std::move(why_refused);
    if (!set.why_unmeasurable.empty()) return;
    result_.candidates_measured += std::ssize(timed);
    double scale = 1;
    if (baseline != nullptr && measurements.back().is_dropped()) {
      timed.push_back(baseline);
    } else if (baseline != nullptr && measurements.back().microseconds > 0) {
      scale = baseline->measurement->microseconds / measurements.back().microseconds;
    }
    for (size_t i = 0; i < timed.size(); ++i) {
      measurements[i].microseconds *= scale;
      timed[i]->measurement = std::move(measurements[i]);
    }
    remember(set, timed);
  }

  Worker::Duration patience_for(const CandidateSet& set) const {
    constexpr double kAllowance = 100;  // for an estimate that is far out
    const double slowest = std::max(set.reference.estimate_us, set.candidates.back().estimate_us);
    return options_.patience + Worker::Duration(static_cast<int64_t>(std::min(kAllowance * slowest / 1e3, 3600e3)));
  }

  // One that was chosen by estimate, or by another machine's timings, may yet fail to build. Then the next is.
  void build_winners() {
    std::exception_ptr first_failure;
    for (bool is_settled = false; !is_settled;) {
      std::vector<TrackedCandidate*> winners;
      for (CandidateSet& set : sets_) {
        if (set.best() == nullptr && !set.fall_back()) give_up(set, first_failure);
        winners.push_back(set.best());
      }
      build({winners.begin(), winners.end()});
      is_settled = true;
      for (TrackedCandidate* winner : winners) {
        try {
          for (const KernelSource* source : sources_of(*winner)) builder_.image(*source);
        } catch (const Error& error) {
          winner->measurement = dropped_for("failed to build", error.what());
          if (!first_failure) first_failure = std::current_exception();
          is_settled = false;
        }
      }
    }
  }

  [[noreturn]] static void give_up(const CandidateSet& set, const std::exception_ptr& build_failure) {
    if (build_failure) std::rethrow_exception(build_failure);
    const TrackedCandidate& first = *std::ranges::find_if(set.candidates, &TrackedCandidate::is_dropped);
    fail("every candidate for {} was dropped: {} {}. Run `braze cache clear` to try them again.", describe(set.problem),
         in_quotes(first.name), first.measurement->why_dropped);
  }

  std::string why_estimated(const CandidateSet& set) const {
    if (!set.why_unmeasurable.empty()) return set.why_unmeasurable;
    if (device_.is_here) return "every candidate that was tried was dropped";
    if (device_.processor.name.empty()) return device_.why_absent;
    return fmt::format(
        "the cache lacks their timings on the {}. Compile this model there, with these options, and import its timings",
        device_.processor.name);
  }

  void expect_all_measured() const {
    const auto estimated = std::ranges::find_if_not(with_alternatives_, &CandidateSet::is_measured);
    if (estimated == with_alternatives_.end()) return;
    fail("--require-tuned is given, but kernels such as {} would be chosen by estimate, since {}.",
         describe((*estimated)->problem), why_estimated(**estimated));
  }

  void report_drops() const {
    std::set<std::string> said;
    for (const CandidateSet& set : sets_) {
      for (const TrackedCandidate& candidate : set.candidates) {
        const std::string name = fmt::format("{} [{}]", in_quotes(candidate.name), candidate.backend);
        if (!candidate.is_dropped() || !said.insert(name + set.problem.region->name).second) continue;
        reporter_.note(
            fmt::format("dropped {} for {}: it {}", name, describe(set.problem), candidate.measurement->why_dropped));
      }
    }
  }

  void report_estimates() const {
    std::map<std::string, size_t> counts;  // by reason
    int64_t untimed = 0;
    for (const CandidateSet* set : with_alternatives_) {
      if (!set->is_measured()) ++counts[why_estimated(*set)];
      if (set->is_measured() && !device_.is_here) untimed += std::ranges::count_if(set->candidates, awaits_measurement);
    }
    for (const auto& [reason, count] : counts) {
      const std::string some =
          count == with_alternatives_.size() ? "" : fmt::format("in {} of {} cases ", count, with_alternatives_.size());
      reporter_.note(fmt::format("{}kernels are chosen by estimate, since {}", some, reason));
    }
    if (untimed > 0) {
      reporter_.note(fmt::format("the cache lacks the timings of {} more candidates on the {}, so they can't win",
                                 untimed, device_.processor.name));
    }
  }

  const TuneOptions& options_;
  const TuningDevice& device_;
  KernelBuilder& builder_;
  Cache& cache_;
  const Reporter& reporter_;
  std::vector<CandidateSet> sets_;
  std::vector<CandidateSet*> with_alternatives_;  // those that measuring could decide
  std::map<std::string, Records> records_;        // by work
  Worker worker_;
  Tuning result_;
};

}  // namespace

Tuning tune(std::span<const Problem> problems, const Target& target, const TuneOptions& options, KernelBuilder& builder,
            Cache& cache, const Reporter& reporter) {
  return Tuner(options, builder, cache, reporter).run(problems, target);
}

}  // namespace braze
