#include "braze/frontends/quantized_layers.h"

#include <algorithm>
#include <span>

#include "braze/frontends/codes.h"
#include "braze/frontends/regrouping.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze {
namespace {

std::string type_of(const Constant& tensor) {
  return to_string(TensorType{tensor.dtype(), to_shape(tensor.extents())});
}

void check_types(const QuantizedWeight& weight) {
  BRAZE_ASSERT((weight.bits == 4 || weight.bits == 8) && weight.group > 0);
  BRAZE_ASSERT(weight.codes->dtype() == DType::kU8 && weight.codes->extents().size() == 2);
  const Extents per_group{weight.codes->extents()[0], ceil_divide(weight.codes->extents()[1], weight.group)};
  if (!is_float(weight.scales->dtype()) || weight.scales->extents() != per_group) {
    fail("the scales {} are {}, and must be floats of shape [{}]. Quantize the model again.",
         in_quotes(weight.scales->name()), type_of(*weight.scales), join(per_group));
  }
  const Constant* zeros = weight.zeros.get();
  if (zeros != nullptr &&
      (zeros->extents() != per_group || !(zeros->dtype() == DType::kU8 || is_float(zeros->dtype())))) {
    fail("the zero points {} are {}, and must be u8 or floats of shape [{}]. Quantize the model again.",
         in_quotes(zeros->name()), type_of(*zeros), join(per_group));
  }
}

std::vector<int32_t> group_of_each_position(const QuantizedWeight& weight) {
  std::vector<int32_t> group_of(weight.codes->extents()[1]);
  if (!weight.group_indices) {
    for (int64_t k = 0; k < std::ssize(group_of); ++k) group_of[k] = static_cast<int32_t>(k / weight.group);
    return group_of;
  }
  const Tensor given = weight.group_indices->load();
  const std::string name = in_quotes(weight.group_indices->name());
  if (!is_integer(given.dtype()) || given.size() != std::ssize(group_of)) {
    fail("the group indices {} are {}, and must be {} integers. Quantize the model again.", name,
         type_of(*weight.group_indices), group_of.size());
  }
  const int64_t groups = weight.scales->extents()[1];
  for (int64_t k = 0; k < given.size(); ++k) {
    const int64_t group = given.integer_at(k);
    if (group < 0 || group >= groups) {
      fail("the group indices {} hold {} at position {}, but there are {} groups. Quantize the model again.", name,
           group, k, groups);
    }
    group_of[k] = static_cast<int32_t>(group);
  }
  return group_of;
}

// Whether these are 0, 1, ..., count - 1.
bool is_identity(std::span<const int32_t> picks, int64_t count) {
  for (int64_t i = 0; i < std::ssize(picks); ++i) {
    if (picks[i] != i) return false;
  }
  return std::ssize(picks) == count;
}

void pick_groups(QuantizedWeight& weight, int64_t group, const std::vector<int32_t>& old_groups) {
  weight.group = group;
  if (is_identity(old_groups, weight.scales->extents()[1])) return;
  weight.scales = picked_columns(weight.scales, old_groups);
  if (weight.zeros) weight.zeros = picked_columns(weight.zeros, old_groups);
}

// Symmetric weights often come with zero points all the same, which kernels needn't read.
Zeros kind_of_zeros(const QuantizedWeight& weight) {
  if (!weight.zeros) return Zeros::kMiddle;
  if (is_float(weight.zeros->dtype())) return Zeros::kFractional;
  const Tensor zeros = weight.zeros->load();
  const auto [lowest, highest] = std::ranges::minmax(std::span(zeros.data<uint8_t>(), zeros.bytes().size()));
  if (highest > zero_mask(weight.bits)) {
    fail("the zero points {} don't fit codes of {} bits. Quantize the model again.", in_quotes(weight.zeros->name()),
         weight.bits);
  }
  return lowest == highest && lowest == 1 << (weight.bits - 1) ? Zeros::kMiddle : Zeros::kWhole;
}

// Of an elementwise dequantize whose codes are a constant.
std::string why_expanded(const Graph& graph, const Node& node) {
  const auto is_constant = [&](ValueId operand) { return graph[base_of(graph, operand)].is<ConstantOp>(); };
  const int64_t bits = 8 * size_of(graph[node.operands[0]].type.dtype);
  if (bits > 8) return fmt::format("its codes have {} bits, and not 4 or 8", bits);
  if (!std::ranges::all_of(node.operands, is_constant)) return "its scales or zero points are computed";
  return "it is read other than as the matrix of a linear layer";
}

}  // namespace

ValueId QuantizedLayers::multiply(ValueId x, const std::string& key, const std::function<QuantizedWeight()>& describe) {
  auto found = layers_.find(key);
  if (found == layers_.end()) found = layers_.emplace(key, make_layer(describe())).first;
  const auto& [depth, weight, order] = found->second;
  // A scalar is for matmul to refuse.
  if (order && builder_.rank(x) > 0) {
    builder_.require_equal(builder_.shape(x).back(), depth,
                           fmt::format("multiplies {} by a weight of depth {}", to_string(builder_.type(x)), depth));
    x = builder_.take(x, order->positions, builder_.rank(x) - 1);
    // It is the activations that are 0 in the padding, since no code is 0 where a zero point is fractional.
    if (order->is_real)
      x = builder_.apply(Function::kSelect, {*order->is_real, x, builder_.scalar(builder_.dtype(x), 0)});
  }
  return builder_.matmul(x, builder_.move_axis(weight, 0, 1));
}

QuantizedLayers::Layer QuantizedLayers::make_layer(QuantizedWeight weight) {
  check_types(weight);
  Layer layer{.depth = weight.codes->extents()[1]};
  const bool is_odd_sized = weight.group % 16 != 0 && weight.group < layer.depth;
  if (weight.group_indices || is_odd_sized) layer.order = sort_by_group(weight);
  const WeightFormat format{weight.bits, weight.group, kind_of_zeros(weight), weight.is_float};
  if (format.zeros == Zeros::kFractional && weight.zeros->dtype() != weight.scales->dtype()) {
    weight.zeros = converted(weight.zeros, DType::kF32);
    weight.scales = converted(weight.scales, DType::kF32);
  }
  std::vector<ValueId> operands{builder_.constant(weight.codes), builder_.constant(weight.scales)};
  if (format.zeros != Zeros::kMiddle) operands.push_back(builder_.constant(weight.zeros));
  layer.weight = builder_.dequantize(format, weight.dtype, std::move(operands));
  return layer;
}

std::optional<QuantizedLayers::Order> QuantizedLayers::sort_by_group(QuantizedWeight& weight) {
  const std::vector<int32_t> group_of = group_of_each_position(weight);
  std::optional<Regrouping> sorted = regroup(group_of, weight.bits);
  if (!sorted) {
    // It will be expanded to floats, which needs no order.
    if (weight.group_indices) pick_groups(weight, 1, group_of);
    return std::nullopt;
  }
  pick_groups(weight, sorted->group, sorted->groups);
  if (is_identity(sorted->positions, std::ssize(group_of))) return std::nullopt;
  // Tensor cores want rows of whole vectors, and the last group has room.
  constexpr int64_t kVectorElements = 8;
  sorted->positions.resize(round_up(std::ssize(sorted->positions), kVectorElements), Regrouping::kPadding);

  std::vector<int32_t> positions;
  std::vector<int64_t> is_real;
  for (const int32_t position : sorted->positions) {
    positions.push_back(std::max(position, 0));
    is_real.push_back(position == Regrouping::kPadding ? 0 : 1);
  }
  weight.codes = picked_columns(weight.codes, positions);
  const auto [entry, is_new] = orders_.try_emplace(sorted->positions);
  if (!is_new) return entry->second;
  const auto constant = [&](DType dtype, const std::vector<int64_t>& values) {
    return builder_.constant(Tensor::from_integers(dtype, {std::ssize(values)}, values));
  };
  entry->second.positions = constant(DType::kI32, {positions.begin(), positions.end()});
  if (positions.size() > group_of.size()) entry->second.is_real = constant(DType::kBool, is_real);
  return entry->second;
}

void find_expanded_weights(const Graph& graph,
                           const std::function<void(std::string_view weight, std::string_view why)>& on_found) {
  for (const Node& node : graph.nodes) {
    if (!node.applies(Function::kDequantize) || node.type.rank() < 2) continue;
    const auto* codes = graph[base_of(graph, node.operands[0])].as<ConstantOp>();
    if (codes != nullptr) on_found(codes->data->name(), why_expanded(graph, node));
  }
}

}  // namespace braze
