#include "braze/compiler/lowering.h"

#include <sys/utsname.h>

#include "braze/compiler/advice.h"
#include "braze/compiler/assembler.h"
#include "braze/compiler/bucket_regions.h"
#include "braze/compiler/buckets.h"
#include "braze/compiler/step_entries.h"
#include "braze/compiler/step_shapes.h"
#include "braze/plan/artifact.h"
#include "braze/plan/language_model.h"
#include "braze/plan/schema.h"
#include "braze/plan/verify.h"

namespace braze {
namespace {

// --opt-shape, in the entry point's own symbols.
std::vector<SymbolValues> preferred_shapes(const EntryPoint& entry, const CompileOptions& options) {
  if (entry.name == kForwardEntry) return preferred_steps(entry, options.opt_shapes);
  return entry.name == kEncodeEntry ? preferred_batches(entry, options.opt_shapes) : options.opt_shapes;
}

// An entry point's launches, before their kernels are chosen.
std::vector<BucketRegions> add_entry_point(Assembler& assembler, const std::string& name, const Graph& graph,
                                           const CompileOptions& options, const Settings& settings, Dump& dump) {
  const FusedGraph fused = fuse(graph, settings.fusion);
  dump.stage("regions", fused);
  EntryPoint& entry = assembler.add_entry_point(name, graph, fused);
  // The head is a language model's largest matmul, but has only some of a step's rows.
  const bool is_step = name == kForwardEntry;
  entry.rows = is_step ? entry.inputs.front().type.shape.front() : bucket_key(fused);
  const std::vector<SymbolValues> preferred = preferred_shapes(entry, options);
  std::vector<int64_t> ends;
  if (settings.has_buckets) ends = refined_limits(entry, fused, settings.target, row_limits(name, fused));
  entry.buckets = make_buckets(entry, settings.target, preferred, ends);
  return regions_by_bucket(graph, fused, entry, settings.fusion, settings.target, dump);
}

// After tuning, so that the kernels are the same with overlap and without, and so are their results.
void forbid_pdl(Launch& launch) {
  if (bool* uses_pdl = pdl_of(launch.call)) *uses_pdl = false;
}

Requirements requirements_of(const Target& target) {
  constexpr int kCuda13 = 13000;
  utsname system{};
  uname(&system);
  return target.is_gpu() ? Requirements{.driver_version = kCuda13} : Requirements{.machine = system.machine};
}

}  // namespace

CompileReport lower_to_artifact(const Graph& graph, Plan plan, const CompileOptions& options, const Settings& settings,
                                Cache& cache, Dump& dump, AtomicFile& output) {
  plan.target = settings.target.name;
  plan.precision = options.precision;
  plan.requirements = requirements_of(settings.target);
  Assembler assembler(plan);
  const std::string name(plan.language_model ? kForwardEntry : plan.text_encoder ? kEncodeEntry : "main");
  std::vector<BucketRegions> buckets = add_entry_point(assembler, name, graph, options, settings, dump);
  const std::vector<Problem> problems =
      pose_problems(plan.entry_points.front(), preferred_shapes(plan.entry_points.front(), options), buckets);

  const bool measures_on_gpu = settings.target.is_gpu() && settings.tuning.device.is_here;
  KernelBuilder builder(settings.target, {.jobs = settings.jobs, .is_beside_worker = measures_on_gpu}, cache,
                        options.reporter);
  if (plan.language_model && settings.target.is_gpu()) start_sampler_builds(plan, settings.target, builder);
  const Tuning tuning = tune(problems, settings.target, settings.tuning, builder, cache, options.reporter);
  if (settings.has_buckets) advise(problems, tuning.choices, settings.target, options);
  cache.trim_if_grown();
  if (const std::optional<std::string> why = cache.write_failure()) {
    options.reporter.note(fmt::format("the cache can't keep this compile's work: {}. BRAZE_CACHE_DIR moves it.", *why));
  }
  for (size_t i = 0; const BucketRegions& bucket : buckets) {
    std::vector<const Choice*> chosen;
    for (const size_t id : bucket.problems) chosen.push_back(&tuning.choices[id]);
    assembler.fill(plan.entry_points.front().buckets[i++], bucket.fused.regions, chosen);
  }

  const std::vector<const KernelSource*>& sources = assembler.kernel_sources();
  for (size_t i = 0; i < sources.size(); ++i) {
    dump.kernel(plan.kernels[i].name, *sources[i]);
    plan.kernels[i].image = builder.image(*sources[i]);
  }
  if (plan.language_model) {
    drop_idle_launches(plan.entry_points.front());
    add_step_entries(plan, settings.target, builder);
  }
  if (!options.overlap) for_each_part<Launch>(plan.entry_points, forbid_pdl);
  if (const std::optional<std::string> hazard = find_hazard(plan)) internal_error("the plan is unsafe: {}", *hazard);

  CompileReport report{.target = plan.target,
                       .kernels_compiled = builder.kernels_compiled(),
                       .slow_kernels_compiled = builder.kernels_compiled(ToolchainKind::kNvcc),
                       .candidates_measured = tuning.candidates_measured,
                       .cache_hits = builder.cache_hits() + tuning.cache_hits,
                       .launches = std::ssize(plan.entry_points.front().buckets.back().launches),
                       .weight_bytes = weight_bytes(plan)};
  const auto load_weight = [&](int weight) { return assembler.weights()[weight]->load(); };
  report.artifact_bytes = write_artifact(output, plan, load_weight, settings.jobs, options.reporter);
  return report;
}

}  // namespace braze
