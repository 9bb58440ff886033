// The way of a model: import, passes, fusion, choice of kernels, Plan, artifact.
#include "braze/compiler/compiler.h"

#include <sys/utsname.h>

#include <algorithm>
#include <chrono>
#include <memory>

#include "braze/compiler/assembler.h"
#include "braze/compiler/bucket_regions.h"
#include "braze/compiler/buckets.h"
#include "braze/compiler/keep_f32.h"
#include "braze/compiler/model_import.h"
#include "braze/compiler/sampler.h"
#include "braze/compiler/settings.h"
#include "braze/frontends/checkpoint/import.h"
#include "braze/frontends/quantized_layers.h"
#include "braze/passes/quantize.h"
#include "braze/plan/artifact.h"
#include "braze/plan/language_model.h"
#include "braze/plan/verify.h"
#include "braze/support/output_guard.h"
#include "braze/support/text.h"

namespace braze {
namespace {

Graph optimized(Graph graph, const CompileOptions& options, const Settings& settings, Quantizer* quantizer,
                Dump& dump) {
  const auto on_expanded = [&](std::string_view weight, std::string_view why) {
    options.reporter.note(fmt::format("the quantized weight {} is expanded to floats: {}.", in_quotes(weight), why));
  };
  find_expanded_weights(remove_dead_nodes(graph), on_expanded);
  dump.stage("import", graph);
  const auto after_pass = [&](std::string_view pass, const Graph& result) { dump.stage(pass, result); };
  graph = run_passes(std::move(graph), settings.precision, after_pass, on_expanded, quantizer);
  if (quantizer != nullptr) options.reporter.note(quantizer->report().summary());
  return graph;
}

std::unique_ptr<Quantizer> make_quantizer(const Settings& settings, bool is_language_model, const Reporter& reporter) {
  if (settings.quantize == nullptr) return nullptr;
  auto quantizer = std::make_unique<Quantizer>(*settings.quantize, settings.jobs, reporter);
  if (settings.precision.stays_f32) quantizer->leave(settings.precision.stays_f32, "named by --keep-f32");
  if (is_language_model) quantizer->leave([](const SourceNode& node) { return node.name == kHeadNode; }, "the head");
  return quantizer;
}

// A language model's entry points have a symbol each, and take the --opt-shapes that name it.
std::vector<SymbolValues> shapes_for(const EntryPoint& entry, const std::vector<SymbolValues>& shapes) {
  if (entry.name == "main") return shapes;
  std::vector<SymbolValues> own;
  for (const SymbolValues& shape : shapes) {
    for (const SymbolInfo& symbol : entry.symbols) {
      if (const auto value = shape.find(symbol.name); value != shape.end()) own.push_back({*value});
    }
  }
  return own;
}

// An entry point's launches, before their kernels are chosen.
std::vector<BucketRegions> add_entry_point(Assembler& assembler, const std::string& name, const Graph& graph,
                                           const CompileOptions& options, const Settings& settings, Dump& dump) {
  const FusedGraph fused = fuse(graph, settings.fusion);
  dump.stage("regions", fused);
  EntryPoint& entry = assembler.add_entry_point(name, graph, fused);
  entry.rows = bucket_key(fused);
  entry.buckets = make_buckets(entry, settings.target, shapes_for(entry, options.opt_shapes), row_limits(name, fused));
  return regions_by_bucket(graph, fused, entry, settings.fusion, settings.target, dump);
}

// After tuning, so that the kernels are the same with overlap and without, and so are their results.
void forbid_pdl(EntryPoint& entry) {
  for (Bucket& bucket : entry.buckets) {
    for (Launch& launch : bucket.launches) {
      if (bool* uses_pdl = pdl_of(launch.call)) *uses_pdl = false;
    }
  }
}

Requirements requirements_of(const Target& target) {
  constexpr int kCuda13 = 13000;
  utsname system{};
  uname(&system);
  return target.is_gpu() ? Requirements{.driver_version = kCuda13} : Requirements{.machine = system.machine};
}

}  // namespace

CompileReport compile(const ModelSource& source, const std::string& output_path, const CompileOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  Cache cache = Cache::from_environment();
  cache.make_private();
  Settings settings = resolve(options, cache);
  OutputGuard guard;
  guard.reads(source.path, "the model");
  guard.writes(output_path, FileKind::kArtifact);
  const auto guard_data = [&](const std::string& path) { guard.reads(path, "the model's data"); };
  AtomicFile output(output_path);
  Dump dump(options.dump_folder, guard);
  auto [module, language_model] = import_model(source, options, settings, guard_data);
  if (!options.keep_f32.empty()) settings.precision.stays_f32 = nodes_to_keep(module.graph, options.keep_f32);
  const std::unique_ptr<Quantizer> quantizer = make_quantizer(settings, language_model.has_value(), options.reporter);
  const Graph graph = optimized(std::move(module.graph), options, settings, quantizer.get(), dump);

  Plan plan{std::string(settings.target.name), options.precision, requirements_of(settings.target)};
  plan.language_model = std::move(language_model);
  Assembler assembler(plan);
  std::vector<std::vector<BucketRegions>> entries;
  std::vector<Problem> problems;
  if (module.entries.empty()) entries.push_back(add_entry_point(assembler, "main", graph, options, settings, dump));
  for (const EntryPorts& ports : module.entries) {
    entries.push_back(add_entry_point(assembler, ports.name, graph_of(graph, ports), options, settings, dump));
  }
  for (size_t i = 0; i < entries.size(); ++i) pose_problems(plan.entry_points[i], entries[i], problems);

  KernelBuilder builder(settings.target, {.jobs = settings.jobs}, cache, options.reporter);
  const Tuning tuning = tune(problems, settings.target, settings.tuning, builder, cache, options.reporter);
  cache.trim_if_grown();
  if (const std::optional<std::string> why = cache.write_failure()) {
    options.reporter.note(fmt::format("the cache can't keep this compile's work: {}. BRAZE_CACHE_DIR moves it.", *why));
  }
  for (size_t entry = 0; entry < entries.size(); ++entry) {
    for (size_t i = 0; const BucketRegions& bucket : entries[entry]) {
      std::vector<const Choice*> chosen;
      for (const size_t id : bucket.problems) chosen.push_back(&tuning.choices[id]);
      assembler.fill(plan.entry_points[entry].buckets[i++], bucket.fused.regions, chosen, entry);
    }
  }

  const std::vector<const KernelSource*>& sources = assembler.kernel_sources();
  for (size_t i = 0; i < sources.size(); ++i) {
    dump.kernel(plan.kernels[i].name, *sources[i]);
    plan.kernels[i].image = builder.image(*sources[i]);
  }
  if (plan.language_model) add_sampler(plan, settings.target, builder);
  if (!options.overlap) std::ranges::for_each(plan.entry_points, forbid_pdl);
  if (const std::optional<std::string> hazard = find_hazard(plan)) internal_error("the plan is unsafe: {}", *hazard);

  const EntryPoint& usual = plan.language_model ? entry_named(plan, kDecodeEntry) : plan.entry_points.front();
  CompileReport report{.target = plan.target,
                       .kernels_compiled = builder.kernels_compiled(),
                       .slow_kernels_compiled = builder.kernels_compiled(ToolchainKind::kNvcc),
                       .candidates_measured = tuning.candidates_measured,
                       .cache_hits = builder.cache_hits() + tuning.cache_hits,
                       .launches = std::ssize(usual.buckets.back().launches),
                       .weight_bytes = weight_bytes(plan)};
  if (quantizer) report.quantization = quantizer->report();
  const auto load_weight = [&](int weight) { return assembler.weights()[weight]->load(); };
  report.artifact_bytes = write_artifact(output, plan, load_weight, settings.jobs, options.reporter);
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return report;
}

}  // namespace braze
