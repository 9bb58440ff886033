#include "braze/compiler/compare/provenance.h"

#include <algorithm>
#include <bit>

#include "braze/frontends/onnx/import.h"
#include "braze/passes/passes.h"
#include "braze/runtime/signature.h"
#include "braze/support/text.h"

namespace braze {
namespace {

[[noreturn]] void refuse(const std::string& evidence) {
  fail("the artifact was not compiled from this model: {}. Give the model that it was, or compile this one.", evidence);
}

void require_same(std::string_view kind, const std::vector<std::string>& in_model,
                  const std::vector<std::string>& in_artifact) {
  const auto [ours, theirs] = std::ranges::mismatch(in_model, in_artifact);
  if (ours == in_model.end() && theirs == in_artifact.end()) return;
  if (ours == in_model.end()) refuse(fmt::format("only the artifact has the {} {}", kind, *theirs));
  if (theirs == in_artifact.end()) refuse(fmt::format("only the model has the {} {}", kind, *ours));
  refuse(fmt::format("the model has the {} {} where the artifact has {}", kind, *ours, *theirs));
}

// Their shapes are compared only if `symbols` is given.
void require_same_ports(std::string_view kind, const Graph& graph, const std::vector<GraphPort>& of_model,
                        const std::vector<Port>& of_artifact, const SymbolValues* symbols) {
  const auto describe = [&](const std::string& name, const TensorType& type) {
    const std::string shape = symbols != nullptr ? "[" + join(evaluate(type.shape, *symbols)) + "]" : "";
    return fmt::format("{} ({}{})", in_quotes(name), name_of(type.dtype), shape);
  };
  std::vector<std::string> in_model;
  std::vector<std::string> in_artifact;
  for (const GraphPort& port : of_model) in_model.push_back(describe(port.name, graph[port.value].type));
  for (const Port& port : of_artifact) in_artifact.push_back(describe(port.name, port.type));
  require_same(kind, in_model, in_artifact);
}

void require_same_outline(const Graph& graph, const Plan& plan, const SymbolValues* symbols) {
  require_same_ports("input", graph, graph.inputs, plan.entry_points.front().inputs, symbols);
  require_same_ports("output", graph, graph.outputs, plan.entry_points.front().outputs, symbols);
  std::vector<std::string> in_model;
  std::vector<std::string> in_artifact;
  for (const SourceNode& node : graph.sources) {
    // An older artifact has the exporter's names.
    const bool is_as_exported = !node.exported_name.empty() && in_model.size() < plan.source_nodes.size() &&
                                plan.source_nodes[in_model.size()] == node.exported_name;
    in_model.push_back(in_quotes(is_as_exported ? node.exported_name : node.name));
  }
  for (const std::string& name : plan.source_nodes) in_artifact.push_back(in_quotes(name));
  require_same("node", in_model, in_artifact);
}

// The constants that the model uses as they are, so that the passes can only move and round their elements.
std::vector<ConstantPtr> unchanged_weights(const Graph& graph) {
  std::vector<bool> varies;
  std::vector<bool> is_folded(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    varies.push_back(node.is<InputOp>() || std::ranges::any_of(node.operands, [&](ValueId x) { return varies[x]; }));
    if (varies.back() || node.is<ViewOp>()) continue;
    for (const ValueId operand : node.operands) is_folded[base_of(graph, operand)] = true;
  }
  std::vector<ConstantPtr> weights;
  for (ValueId value = 0; value < graph.size(); ++value) {
    const auto* constant = graph[value].as<ConstantOp>();
    if (constant != nullptr && !is_folded[value]) weights.push_back(constant->data);
  }
  return weights;
}

std::vector<uint32_t> sorted_elements(const Tensor& tensor) {
  const Tensor floats = tensor.cast(DType::kF32);
  std::vector<uint32_t> elements(static_cast<size_t>(floats.size()));
  std::ranges::transform(std::span(floats.data<float>(), elements.size()), elements.begin(),
                         [](float value) { return std::bit_cast<uint32_t>(value); });
  std::ranges::sort(elements);
  return elements;
}

}  // namespace

Graph import_source_of(const Plan& plan, const ModelSource& source, std::span<const Tensor> inputs) {
  const EntryPoint& entry = plan.entry_points.front();
  std::vector<Extents> extents;
  for (const Tensor& input : inputs) extents.push_back(input.extents());
  const SymbolValues symbols = bind_symbols(entry, extents);
  DimLimits pinned;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (size_t axis = 0; const std::string& name : entry.inputs[i].axis_names) {
      const int64_t extent = extents[i].at(axis++);
      if (!name.empty()) pinned[name] = {extent, extent};
    }
  }
  const OnnxSource onnx{source.path, source.onnx_bytes};
  Graph graph;
  try {
    graph = import_onnx(onnx, pinned);
  } catch (const Error&) {
    // A damaged model fails again, with a message that is not about dimensions.
    require_same_outline(import_onnx(onnx, {}), plan, nullptr);
    refuse("the model has other dimensions");
  }
  if (std::ranges::any_of(graph.symbols, [](const SymbolInfo& symbol) { return !symbol.dim().is_constant(); })) {
    require_same_outline(graph, plan, nullptr);
    refuse("the model has other dimensions");
  }
  require_same_outline(graph, plan, &symbols);
  return remove_dead_nodes(std::move(graph));
}

void require_same_weights(const Graph& graph, const Artifact& artifact, const Bucket& bucket,
                          const ObservedRegion& region) {
  const std::vector<ConstantPtr> weights = unchanged_weights(graph);
  for (const int buffer : region.reads) {
    const auto& [space, index, type] = bucket.buffers[buffer];
    if (space != Buffer::Space::kWeight || !is_float(type.dtype)) continue;
    const std::string& name = artifact.plan().weights[index].name;
    const auto has_name = [&](const ConstantPtr& weight) { return weight->name() == name; };
    if (name.empty() || std::ranges::count_if(weights, has_name) != 1) continue;
    const Constant& own = **std::ranges::find_if(weights, has_name);
    Tensor stored(type.dtype, evaluate(type.shape, {}));
    // A smaller one is a slice of it, or its scales.
    if (stored.size() < own.size()) continue;
    artifact.read_weights(artifact.weight_offset(index), stored.byte_size(), [&](int64_t offset, auto piece) {
      std::ranges::copy(piece, stored.mutable_data() + offset);
    });
    // In any order, and maybe merged with others.
    if (!std::ranges::includes(sorted_elements(stored), sorted_elements(own.load().cast(type.dtype)))) {
      refuse(fmt::format("they have the same nodes, but the weight {} has other values", in_quotes(name)));
    }
  }
}

}  // namespace braze
