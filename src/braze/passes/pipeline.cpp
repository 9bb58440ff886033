// The order of the passes.
#include <algorithm>

#include "braze/passes/passes.h"
#include "braze/passes/quantize.h"

namespace braze {
namespace {

using PassListener = std::function<void(std::string_view, const Graph&)>;

auto runner_on(Graph& graph, const PassListener& after_pass) {
  return [&](std::string_view name, const auto& pass) {
    graph = pass(std::move(graph));
    verify(graph);
    if (after_pass) after_pass(name, graph);
  };
}

}  // namespace

Graph canonical(Graph graph, const PassListener& after_pass) {
  const auto run = runner_on(graph, after_pass);
  run("remove_dead_nodes", remove_dead_nodes);
  run("lower_scatters", lower_scatters);

  // To a canonical form, so that patterns need not know one exporter from another.
  run("fold_indices", fold_indices);
  run("simplify", simplify);
  run("fold_constants", fold_constants);
  run("simplify", simplify);
  run("merge_common_nodes", merge_common_nodes);

  run("recognize_attention", recognize_attention);
  if (std::ranges::any_of(graph.nodes, &Node::is<AttentionOp>)) run("recognize_band_masks", recognize_band_masks);
  run("recognize_row_idioms", recognize_row_idioms);
  return graph;
}

bool widens_f16(const Graph& graph, const PrecisionOptions& precision) {
  return precision.dtype.value_or(DType::kF16) != DType::kF16 &&
         std::ranges::any_of(graph.nodes, [](const Node& node) { return node.type.dtype == DType::kF16; });
}

Graph run_passes(Graph graph, const PrecisionOptions& precision, const PassListener& after_pass,
                 const ExpansionListener& on_expanded, Quantizer* quantizer) {
  graph = canonical(std::move(graph), after_pass);
  const auto run = runner_on(graph, after_pass);
  const bool is_quantized = std::ranges::any_of(graph.nodes, &Node::is<DequantizeOp>);
  if (is_quantized) {
    run("choose_encoded_weights", [&](const Graph& g) { return choose_encoded_weights(g, on_expanded); });
    run("fold_constants", fold_constants);
  }
  // Calibration runs the graph as it stands, and must not overflow where the artifact won't.
  if (quantizer != nullptr && quantizer->calibrates() && widens_f16(graph, precision)) {
    run("lower_precision", [&](const Graph& g) { return lower_precision(g, {DType::kF32}); });
    run("merge_common_nodes", merge_common_nodes);
    run("fold_constants", fold_constants);
  }
  if (quantizer != nullptr) run("quantize", [&](const Graph& g) { return quantizer->run(g, precision.dtype); });
  if (precision.dtype) run("lower_precision", [&](const Graph& g) { return lower_precision(g, precision); });
  run("keep_channels_last", keep_channels_last);

  // The weights take their final form. Merging comes before folding, which would hide that two recipes are the same.
  run("merge_common_nodes", merge_common_nodes);
  run("fold_constants", fold_constants);
  run("merge_sibling_matmuls", merge_sibling_matmuls);
  run("merge_common_nodes", merge_common_nodes);
  run("fold_constants", fold_constants);
  run("interleave_gates", interleave_gates);
  if (quantizer != nullptr && quantizer->rounds_activations()) run("multiply_in_fp8", multiply_in_fp8);
  run("merge_common_nodes", merge_common_nodes);
  run("lay_out_weights", lay_out_weights);
  if (is_quantized || quantizer != nullptr) run("pack_weights", pack_weights);
  return graph;
}

}  // namespace braze
