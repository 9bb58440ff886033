// The way of a model: import, passes, and then lowering to an artifact.
#include "braze/compiler/compiler.h"

#include <chrono>

#include "braze/compiler/keep_f32.h"
#include "braze/compiler/lowering.h"
#include "braze/compiler/model_import.h"
#include "braze/compiler/quantization.h"
#include "braze/frontends/quantized_layers.h"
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
  for (Node& node : graph.nodes) {
    auto* attention = std::get_if<AttentionOp>(&node.op);
    if (attention != nullptr && attention->paged() != nullptr)
      std::get<PagedKeys>(attention->keys).is_fp8 = options.kv_cache == "fp8";
  }
  return graph;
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
  if (options.kv_cache == "fp8" && settings.target.is_gpu() && !settings.target.has_fp8) {
    unsupported("--kv-cache fp8 needs sm_89 or later, and the target is {}. Leave it out.", settings.target.name);
  }
  AtomicFile output(output_path);
  Dump dump(options.dump_folder, guard);
  ImportedModel model = import_model(source, options, guard_data);
  if (options.kv_cache != "keep" && !model.language_model) fail("--kv-cache is for a language model's checkpoint.");
  if (!options.keep_f32.empty()) settings.precision.stays_f32 = nodes_to_keep(model.graph, options.keep_f32);

  std::optional<Quantization> quantization;
  if (settings.quantize != nullptr) quantization.emplace(model, options, settings, cache);
  const Graph graph =
      optimized(std::move(model.graph), options, settings, quantization ? &quantization->quantizer() : nullptr, dump);
  QuantizeReport losses = quantization ? quantization->finish() : QuantizeReport();

  CompileReport report =
      lower_to_artifact(graph, {.language_model = model.language_model, .text_encoder = model.text_encoder}, options,
                        settings, cache, dump, output);
  if (quantization) losses.divergence = quantization->measure(graph, output.draft_path());
  output.commit();
  report.quantization = losses;
  if (losses.divergence) options.reporter.note(losses.divergence->describe());
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return report;
}

}  // namespace braze
