#include "braze/compiler/calibration/staged_run.h"

#include <algorithm>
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
  Stage(const Graph& whole, std::vector<std::vector<DeviceTensor>> inputs, LocalDevice& device)
      : whole_(whole), inputs_(std::move(inputs)), device_(device) {
    graph_.symbols = whole.symbols;
    graph_.checks = whole.checks;
    graph_.sources = whole.sources;
    for (const GraphPort& port : whole.inputs) {
      values_[port.value] = builder_.input(port.name, whole[port.value].type, port.axis_names);
    }
  }

  void take(ValueId value, std::span<const DeviceTensor> by_batch) {
    values_[value] = input(whole_[value].type, by_batch);
  }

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

  // For each output, a tensor for each batch. Those lie one after another.
  std::vector<std::vector<DeviceTensor>> run(std::span<const ValueId> outputs, std::span<const Batch> steps) {
    for (const ValueId value : outputs)
      builder_.output(fmt::format("result {}", graph_.outputs.size()), values_.at(value));
    DeviceFunction function(device_, graph_, steps);
    std::vector<std::vector<Extents>> extents;
    for (const auto& batch : inputs_) extents.push_back(function.output_extents(batch));
    std::vector<std::vector<DeviceTensor>> by_output(outputs.size());
    std::vector<std::vector<DeviceTensor>> by_batch(inputs_.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      int64_t total = 0;
      for (const auto& batch : extents) total += element_count(batch[i]);
      const DeviceTensor all = device_.allocate(whole_[outputs[i]].type.dtype, {total});
      for (int64_t batch = 0, first = 0; batch < std::ssize(inputs_); ++batch) {
        by_output[i].push_back(by_batch[batch].emplace_back(all.part(first, extents[batch][i])));
        first += by_output[i].back().size();
      }
    }
    for (size_t batch = 0; batch < inputs_.size(); ++batch) function.run(inputs_[batch], by_batch[batch]);
    return by_output;
  }

 private:
  ValueId input(const TensorType& type, std::span<const DeviceTensor> by_batch) {
    for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i].push_back(by_batch[i]);
    return builder_.input(fmt::format("operand {}", graph_.inputs.size()), type);
  }
  ValueId input(const Constant& weight) {
    return input({weight.dtype(), to_shape(weight.extents())},
                 std::vector(inputs_.size(), device_.upload(weight.load())));
  }

  const Graph& whole_;
  std::vector<std::vector<DeviceTensor>> inputs_;
  LocalDevice& device_;
  Graph graph_;
  Builder builder_{graph_};
  std::map<ValueId, ValueId> values_;
  int caches_ = 0;
};

}  // namespace

DeviceTensor as_rows(std::span<const DeviceTensor> batches, int64_t width) {
  int64_t total = 0;
  for (const DeviceTensor& batch : batches) total += batch.size();
  return {batches.front().dtype, {total / width, width}, batches.front().memory};
}

StagedRun::StagedRun(const Graph& graph, std::span<const Batch> batches, LocalDevice& device)
    : graph_(graph),
      batches_(batches),
      device_(device),
      users_(std::make_shared<std::vector<std::vector<ValueId>>>(users_of(graph))),
      ends_layer_(graph.nodes.size()),
      has_run_(graph.nodes.size()) {
  for (const auto& [source, value] : layer_outputs(graph)) ends_layer_[value] = true;
  for (const Batch& batch : batches) {
    std::vector<DeviceTensor>& inputs = inputs_.emplace_back();
    for (const Tensor& input : batch) inputs.push_back(device.upload(input));
  }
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

std::vector<DeviceTensor> StagedRun::at(ValueId value) {
  if (const auto held = held_.find(value); held != held_.end()) return held->second;
  // Layers that came quantized have no site, and still run one at a time.
  std::vector<ValueId> ends = nodes_for(value);
  std::erase_if(ends, [&](ValueId node) { return !ends_layer_[node] || held_.contains(node); });
  for (size_t i = 0; i + 1 < ends.size(); ++i) run_stage(ends[i]);
  return run_stage(value);
}

std::vector<DeviceTensor> StagedRun::run_stage(ValueId value) {
  Stage stage(graph_, inputs_, device_);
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
  for (size_t i = 0; auto& results : stage.run(computed, batches_)) held_[computed[i++]] = std::move(results);
  std::vector<DeviceTensor> result = held_.at(value);
  std::erase_if(held_, [&](const auto& entry) { return !is_needed(entry.first); });
  return result;
}

}  // namespace braze
