#include "braze/compiler/calibration/staged_run.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "braze/compiler/calibration/sites.h"
#include "braze/graph/builder.h"
#include "braze/graph/evaluate.h"

namespace braze {
namespace {

bool is_weight(const Node& node) { return node.is<ConstantOp>() || node.is<DequantizeOp>(); }

// Any stage can have it for nothing.
bool is_source(const Node& node) { return is_weight(node) || node.is<InputOp>() || node.is<IotaOp>(); }

// Some of a graph's nodes as a graph of their own. It has the whole's inputs, which give the symbols their values, and
// then one for each weight and each earlier result. Layers' stages are thus alike.
class Stage {
 public:
  Stage(const Graph& whole, std::span<const Batch> batches) : whole_(whole), batches_(batches.begin(), batches.end()) {
    graph_.symbols = whole.symbols;
    graph_.checks = whole.checks;
    graph_.sources = whole.sources;
    for (const GraphPort& port : whole.inputs) {
      values_[port.value] = builder_.input(port.name, whole[port.value].type, port.axis_names);
    }
  }

  void take(ValueId value, std::span<const Tensor> by_batch) { values_[value] = input(whole_[value].type, by_batch); }

  void add(ValueId value, const ConstantPtr& other_weight) {
    Node node = whole_[value];
    if (node.is<InputOp>()) return;
    if (is_weight(node) && product(node.type.shape) != 1) {
      values_[value] = input(*defer_value(whole_, value));
      return;
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      node.operands[i] =
          i == 1 && other_weight ? builder_.move_axis(input(*other_weight), 0, 1) : values_.at(node.operands[i]);
    }
    if (auto* attention = std::get_if<AttentionOp>(&node.op); attention != nullptr && attention->paged() != nullptr) {
      std::get<PagedKeys>(attention->keys).cache = caches_++;
    }
    if (auto* rule = std::get_if<DeltaRuleOp>(&node.op)) rule->cache = caches_++;
    values_[value] = builder_.append(std::move(node));
  }

  std::vector<Batch> run(std::span<const ValueId> outputs, LocalDevice& device) {
    for (const ValueId value : outputs)
      builder_.output(fmt::format("result {}", graph_.outputs.size()), values_.at(value));
    return device.run(graph_, batches_);
  }

 private:
  ValueId input(const TensorType& type, std::span<const Tensor> by_batch) {
    for (size_t i = 0; i < batches_.size(); ++i) batches_[i].push_back(by_batch[i]);
    return builder_.input(fmt::format("operand {}", graph_.inputs.size()), type);
  }
  ValueId input(const Constant& weight) {
    return input({weight.dtype(), to_shape(weight.extents())}, std::vector(batches_.size(), weight.load()));
  }

  const Graph& whole_;
  std::vector<Batch> batches_;
  Graph graph_;
  Builder builder_{graph_};
  std::map<ValueId, ValueId> values_;
  int caches_ = 0;
};

}  // namespace

StagedRun::StagedRun(const Graph& graph, std::span<const Batch> batches, LocalDevice& device)
    : graph_(graph),
      batches_(batches),
      device_(device),
      users_(std::make_shared<std::vector<std::vector<ValueId>>>(users_of(graph))),
      ends_layer_(graph.nodes.size()),
      has_run_(graph.nodes.size()) {
  for (const auto& [source, value] : layer_outputs(graph)) ends_layer_[value] = true;
}

// In order, with the held values that they read.
std::vector<ValueId> StagedRun::nodes_for(ValueId value) const {
  std::set<ValueId> found{value};
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (held_.contains(next) || is_source(graph_[next])) continue;
    for (size_t i = 0; const ValueId operand : graph_[next].operands) {
      if (i++ == 1 && weights_.contains(next)) continue;
      if (found.insert(operand).second) pending.push_back(operand);
    }
  }
  return {found.begin(), found.end()};
}

bool StagedRun::is_needed(ValueId value) const {
  return std::ranges::any_of((*users_)[value], [&](ValueId user) {
    return !has_run_[user] && (!graph_[user].is<ViewOp>() || (*users_)[user].empty() || is_needed(user));
  });
}

std::vector<Tensor> StagedRun::at(ValueId value) {
  if (const auto held = held_.find(value); held != held_.end()) return held->second;
  // Layers that came quantized have no site, and still run one at a time.
  std::vector<ValueId> ends = nodes_for(value);
  std::erase_if(ends, [&](ValueId node) { return !ends_layer_[node] || held_.contains(node); });
  for (size_t i = 0; i + 1 < ends.size(); ++i) run_stage(ends[i]);
  return run_stage(value);
}

std::vector<Tensor> StagedRun::run_stage(ValueId value) {
  Stage stage(graph_, batches_);
  std::vector<ValueId> computed;
  for (const ValueId node : nodes_for(value)) {
    if (const auto held = held_.find(node); held != held_.end()) {
      stage.take(node, held->second);
      continue;
    }
    const auto weight = weights_.find(node);
    stage.add(node, weight != weights_.end() ? weight->second : nullptr);
    if (node != value && (is_source(graph_[node]) || graph_[node].is<ViewOp>())) continue;
    has_run_[node] = true;
    computed.push_back(node);
  }
  std::erase_if(computed, [&](ValueId node) { return node != value && !is_needed(node); });
  for (const Batch& results : stage.run(computed, device_)) {
    for (size_t i = 0; i < computed.size(); ++i) held_[computed[i]].push_back(results[i]);
  }
  std::vector<Tensor> result = held_.at(value);
  std::erase_if(held_, [&](const auto& entry) { return !is_needed(entry.first); });
  return result;
}

}  // namespace braze
