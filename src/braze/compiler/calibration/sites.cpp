#include "braze/compiler/calibration/sites.h"

#include <algorithm>
#include <set>

#include "braze/frontends/checkpoint/import.h"

namespace braze {
namespace {

using enum Function;

constexpr ValueId kOutput = -1;

class SiteFinder {
 public:
  SiteFinder(const Graph& graph, std::span<const QuantizableMatmul> matmuls) : graph_(graph), readers_(graph.size()) {
    for (ValueId value = 0; value < graph.size(); ++value) {
      if (graph[value].is<ViewOp>()) continue;
      for (const ValueId operand : graph[value].operands) readers_[base_of(graph, operand)].push_back(value);
    }
    for (const GraphPort& port : graph.outputs) readers_[base_of(graph, port.value)].push_back(kOutput);
    std::map<FloatMatrix, int> uses;
    for (const QuantizableMatmul& each : matmuls) ++uses[each.matrix];
    for (const QuantizableMatmul& each : matmuls) {
      if (uses[each.matrix] == 1 && !each.is_table && !graph[each.matmul].is_grouped()) scalable_.insert(each.matmul);
    }
  }

  std::optional<Absorbers> absorbers_of(const Site& site) const {
    const auto is_scalable = [&](const QuantizableMatmul& each) { return scalable_.contains(each.matmul); };
    if (!std::ranges::all_of(site.matmuls, is_scalable)) return std::nullopt;
    const Index index = identity_index(graph_[site.input].type.shape);
    const Element input = through_views(graph_, {site.input, index});
    if (readers_[input.value].size() != site.matmuls.size()) return std::nullopt;
    return absorb(input, index[1], site.depth());
  }

  std::optional<Residual> residual_of(ValueId matmul) const {
    for (ValueId value = matmul; readers_[value].size() == 1 && readers_[value][0] != kOutput;) {
      const ValueId next = readers_[value][0];
      const Node& node = graph_[next];
      if (!is_float(node.type.dtype) || !(node.applies(kAdd) || node.applies(kCast))) break;
      const size_t own = base_of(graph_, node.operands[0]) == value ? 0 : 1;
      if (!is_reshape(graph_, node.operands[own])) break;
      if (node.applies(kAdd) && !graph_[base_of(graph_, node.operands[1 - own])].is<ConstantOp>()) {
        const ValueId other = node.operands[1 - own];
        if (base_of(graph_, other) > matmul || !is_reshape(graph_, other)) break;
        return Residual{base_of(graph_, other), next};
      }
      value = next;
    }
    return std::nullopt;
  }

 private:
  // `element` is what column `k` of the input is proportional to.
  std::optional<Absorbers> absorb(const Element& element, Dim k, int64_t depth) const {
    const Node& node = graph_[element.value];
    if (scalable_.contains(element.value) && element.index[1] == k && node.type.shape[1] == depth) {
      return Absorbers{.matmuls = {element.value}};
    }
    const auto absorb_operand = [&](size_t i) -> std::optional<Absorbers> {
      const Element operand = operand_element(graph_, element, i);
      const Node& source = graph_[operand.value];
      if (source.is<ConstantOp>()) {
        const bool is_by_column = operand.index == Index{k} && source.type.shape[0] == depth;
        return is_by_column ? std::optional(Absorbers{.vectors = {{element.value, i}}}) : std::nullopt;
      }
      return readers_[operand.value].size() == 1 ? absorb(operand, k, depth) : std::nullopt;
    };
    if (!is_float(node.type.dtype)) return std::nullopt;
    if (node.applies(kCast)) return absorb_operand(0);
    if (!node.applies(kMul) && !node.applies(kAdd)) return std::nullopt;
    std::optional<Absorbers> first = absorb_operand(0);
    const std::optional<Absorbers> second = absorb_operand(1);
    if (node.applies(kMul)) return second ? second : first;
    if (!first || !second) return std::nullopt;
    first->vectors.insert(first->vectors.end(), second->vectors.begin(), second->vectors.end());
    first->matmuls.insert(first->matmuls.end(), second->matmuls.begin(), second->matmuls.end());
    return first;
  }

  const Graph& graph_;
  std::vector<std::vector<ValueId>> readers_;  // through views, and once for each operand
  std::set<ValueId> scalable_;                 // the matmuls that have their weights to themselves
};

}  // namespace

int64_t Site::channels() const {
  int64_t total = 0;
  for (const QuantizableMatmul& each : matmuls) total += each.matrix.channels;
  return total;
}

double weights_for_each_row(const Graph& graph, const Node& matmul) {
  const Dim depth = graph[matmul.operands[0]].type.shape.back();
  const int64_t choices = matmul.is_grouped() ? matmul.type.shape[0].bounds().min : 1;
  return static_cast<double>((depth * matmul.type.shape.back()).bounds().min * choices);
}

double weights_for_each_row(const Graph& graph) {
  double weights = 0;
  for (const Node& node : graph.nodes) {
    if (node.is<MatMulOp>()) weights += weights_for_each_row(graph, node);
  }
  return weights;
}

bool is_of_layer(const Graph& graph, ValueId value) {
  const Node& node = graph[value];
  return node.is<ElementwiseOp>() && !node.origins.empty() &&
         std::ranges::all_of(node.origins, [&](int32_t id) { return graph.sources[id].op_type == kLayerKind; });
}

std::map<int32_t, ValueId> layer_outputs(const Graph& graph) {
  std::map<int32_t, ValueId> outputs;
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (is_of_layer(graph, value)) outputs[graph[value].origins.back()] = value;
  }
  return outputs;
}

std::vector<Site> find_sites(const Graph& graph, std::span<const QuantizableMatmul> matmuls) {
  std::vector<Site> sites;
  std::map<ValueId, size_t> by_input;
  for (const QuantizableMatmul& each : matmuls) {
    const ValueId input = graph[each.matmul].operands[0];
    const auto [entry, is_new] = by_input.try_emplace(input, sites.size());
    if (is_new) sites.push_back({input});
    sites[entry->second].matmuls.push_back(each);
  }
  const SiteFinder finder(graph, matmuls);
  for (Site& site : sites) {
    if (const Node& first = graph[site.matmuls.front().matmul]; first.is_grouped()) site.group_ends = first.operands[2];
    site.absorbers = finder.absorbers_of(site);
    if (site.matmuls.size() == 1) site.residual = finder.residual_of(site.matmuls.front().matmul);
  }
  return sites;
}

}  // namespace braze
