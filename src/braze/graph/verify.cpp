// The rules of graph.h, checked.
#include <algorithm>
#include <utility>

#include "braze/graph/graph.h"

namespace braze {
namespace {

class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, ValueId value) : graph_(graph), value_(value), node_(graph[value]) {}

  void run() const {
    for (const ValueId id : node_.operands) need(id >= 0 && id < value_, "operands come first");
    need(std::ranges::none_of(shape(), &Dim::has_index), "a shape has no indices");
    need(std::ranges::is_sorted(node_.origins), "origins are sorted");
    std::visit(*this, node_.op);
  }

  void operator()(const InputOp& op) const {
    need(op.position < std::ssize(graph_.inputs) && graph_.inputs[op.position].value == value_, "the graph lists it");
  }
  void operator()(const ConstantOp& op) const {
    need(node_.type == TensorType{op.data->dtype(), to_shape(op.data->extents())}, "it has its data's type");
  }
  void operator()(const IotaOp& op) const {
    need(!is_float(dtype()), "an iota is of integers or bools");
    need_own_indices(op.value);
  }
  void operator()(const ElementwiseOp& op) const {
    need_operands(static_cast<size_t>(info_of(op.function).arity));
    std::vector<DType> types;
    for (const ValueId id : node_.operands) {
      need(graph_[id].type.shape == shape(), "operands have the result's shape");
      types.push_back(graph_[id].type.dtype);
    }
    if (op.function != Function::kCast) need_stored_form_of(result_type(op.function, types));
  }
  void operator()(const ViewOp& op) const {
    need_operands(1);
    need_map(op.map);
  }
  void operator()(const ReduceOp& /*op*/) const {
    need_operands(1);
    need(operand(0).rank() > 0 && leading(operand(0).shape, 1) == shape(), "it drops the last axis");
    need_stored_form_of(operand(0).dtype);
  }
  void operator()(const ScanOp& /*op*/) const {
    need_operands(1);
    need(!shape().empty() && operand(0).shape == shape(), "it keeps the shape");
    need_stored_form_of(operand(0).dtype);
  }
  void operator()(const ConcatOp& op) const {
    need(op.axis >= 0 && op.axis < node_.type.rank(), "the axis exists");
    Dim total = 0;
    for (const ValueId id : node_.operands) {
      TensorType part = graph_[id].type;
      need(part.rank() == node_.type.rank(), "parts have the result's rank");
      total = total + std::exchange(part.shape[op.axis], shape()[op.axis]);
      need(part.shape == shape(), "parts agree on the other axes");
      need_stored_form_of(part.dtype);
    }
    need(total == shape()[op.axis], "the parts add up");
  }
  void operator()(const GatherOp& op) const {
    need_operands(1 + op.axes.size());
    need_map(op.map);
    for (size_t i = 1; i < node_.operands.size(); ++i) {
      need(is_integer(operand(i).dtype) && operand(i).shape == shape(), "indices are integers of the result's shape");
    }
  }
  void operator()(const ScatterOp& /*op*/) const {
    need_operands(3);
    need(operand(0) == node_.type && !shape().empty(), "it has the data's type");
    need(is_integer(operand(1).dtype) && operand(1).rank() == 1, "indices are a vector of integers");
    TensorType updates = node_.type;
    updates.shape[0] = operand(1).shape[0];
    need(operand(2) == updates, "there is a row of updates for each index");
  }
  void operator()(const MatMulOp& op) const {
    need_operands(op.groups > 0 ? 3 : 2);
    need_matrices(2);
    const Dim all_columns = last(shape(), 1) * std::max<int64_t>(op.groups, 1);
    need(rows(0) == last(shape(), 2) && columns(0) == rows(1) && columns(1) == all_columns, "M, N and K agree");
    if (op.groups == 0) return;
    need(shape().size() == 2 && exact_div(shape()[1], kStripChannels), "each group has whole strips of one matrix");
    need(operand(2) == TensorType{DType::kI32, {op.groups}}, "each group has an end");
  }
  void operator()(const RouteOp& op) const {
    need_operands(1);
    need(operand(0).rank() == 2 && columns(0) == op.experts && op.choices <= op.experts, "each expert has a logit");
    need(node_.type == TensorType{DType::kI32, {op.start_of(RouteOp::kParts, rows(0))}}, "it has all its parts");
  }
  void operator()(const DeltaRuleOp& op) const {
    need_operands(7);
    need(shape().size() == 3 && static_extents(std::span(shape()).subspan(1)), "it is [tokens, heads, size]");
    need(op.key_heads > 0 && shape()[1].value() % op.key_heads == 0, "each head of k serves as many of v");
    const Dim channels = 2 * op.key_heads * op.key_size + shape()[1] * shape()[2];
    need(operand(0).shape == Shape{shape()[0], channels}, "q, k and v lie side by side");
    need(operand(1).dtype == DType::kF32 && operand(1).rank() == 2 && rows(1) == channels, "each channel has taps");
    need(operand(2).shape == leading(shape(), 1) && operand(3).shape == operand(2).shape, "each head has two gates");
    need_lengths(4, 1);
    need_lengths(5, 1);
    need_lengths(6, 2);
  }
  void operator()(const AttentionOp& op) const {
    need(node_.operands.size() >= op.first_extra(), "it has its op's operands");
    op.paged() != nullptr ? need_pages(op) : need_matrices(3);
    need(
        rows(0) == last(shape(), 2) && columns(0) == columns(1) && rows(1) == rows(2) && columns(2) == last(shape(), 1),
        "M, N, D and E agree");
    if (!std::holds_alternative<DenseKeys>(op.keys)) {
      need(shape().size() == 3 && rows(1) == rows(0), "q, k and v are [heads, tokens, size]");
      need_lengths(3, 1);
    }
    if (op.has_sinks) {
      Shape sinks = leading(shape(), 2);
      sinks.insert(sinks.end(), {1, 1});
      need(operand(op.sinks()).shape == sinks && is_float(operand(op.sinks()).dtype), "each head has a sink");
    }
    for (const std::optional<Dim>& limit : {op.band.before, op.band.after})
      need(!limit || !limit->has_index(), "its band has no indices");
    const Shape scores = scores_shape(graph_, op, node_.operands);
    for (size_t i = op.first_extra(); i < node_.operands.size(); ++i)
      need(operand(i).shape == scores, "extras have the scores' shape");
    auto defined = static_cast<int>(1 + node_.operands.size() - op.first_extra());
    for (const ScoreStep& step : op.score) {
      need(std::ssize(step.operands) == info_of(step.function).arity, "a score step has its function's operands");
      for (const int id : step.operands) need(id >= 0 && id < defined, "a score step's operands come first");
      ++defined;
    }
  }
  void operator()(const DequantizeOp& op) const {
    need_operands(op.format.zeros == Zeros::kMiddle ? 2 : 3);
    need(is_float(dtype()) && shape().size() == 2 && static_extents(shape()), "it is a matrix of floats");
    need((op.format.bits == 4 || op.format.bits == 8) && op.format.group > 0, "its format exists");
    need(!op.format.is_float || op.format.zeros == Zeros::kMiddle, "codes that are floats have no zeros");
    need(is_float(operand(1).dtype), "scales are floats");
    if (op.format.zeros != Zeros::kMiddle) {
      const DType zeros = op.format.zeros == Zeros::kWhole ? DType::kU8 : operand(1).dtype;
      need(operand(2) == TensorType{zeros, operand(1).shape}, "there is a zero for each scale");
    }
    if (op.is_packed) return;
    need(operand(0) == TensorType{DType::kU8, shape()}, "there is a code for each element");
    need(operand(1).shape == Shape{shape()[0], ceil_div(shape()[1], op.format.group)}, "each group has a scale");
  }

 private:
  static Shape leading(const Shape& dims, int dropped) { return {dims.begin(), dims.end() - dropped}; }
  static Dim last(const Shape& dims, int from_end) { return *(dims.end() - from_end); }
  const Shape& shape() const { return node_.type.shape; }
  DType dtype() const { return node_.type.dtype; }
  const TensorType& operand(size_t i) const { return graph_[node_.operands[i]].type; }
  Dim rows(size_t i) const { return last(operand(i).shape, 2); }
  Dim columns(size_t i) const { return last(operand(i).shape, 1); }

  void need(bool holds, std::string_view rule) const {
    if (holds) return;
    internal_error("%{} ({} {}, from {}) breaks the rule that {}", value_, op_name(node_.op), to_string(node_.type),
                   graph_.describe(node_.origins), rule);
  }
  void need_operands(size_t count) const { need(node_.operands.size() == count, "it has its op's operands"); }
  void need_stored_form_of(DType type) const {
    need(dtype() == type || (is_float(dtype()) && is_float(type)), "its type follows from its operands'");
  }
  void need_own_indices(Dim dim) const {
    for_each_variable(dim, [&](const Atom& atom) {
      need(atom.kind != AtomKind::kIndex || (atom.id < node_.type.rank() && atom.left == shape()[atom.id]),
           "expressions are over the result's indices");
    });
  }
  void need_map(const Index& map) const {
    need(std::ssize(map) == operand(0).rank(), "the map has an entry for each axis of the operand");
    need(dtype() == operand(0).dtype, "it has its operand's element type");
    for (const Dim& position : map) need_own_indices(position);
  }
  void need_matrices(size_t count) const {
    need(node_.operands.size() >= count && shape().size() >= 2, "it is a product of matrices");
    for (size_t i = 0; i < count; ++i) {
      need(operand(i).rank() == node_.type.rank() && leading(operand(i).shape, 2) == leading(shape(), 2),
           "operands have the result's batch shape");
      need(operand(i).dtype == operand(0).dtype, "operands have one type");
    }
    need_stored_form_of(operand(0).dtype);
  }
  void need_lengths(size_t i, int rank) const {
    need(graph_[node_.operands[i]].is<InputOp>() && operand(i).dtype == DType::kI32 && operand(i).rank() == rank,
         "lengths and tables are inputs of i32");
  }
  void need_pages(const AttentionOp& op) const {
    need(shape().size() == 3 && operand(0).shape == shape(), "it has q's shape");
    need(operand(1).rank() == 3 && operand(1).shape == operand(2).shape, "k and v have one shape");
    const Dim groups = operand(1).shape[0];
    need(shape()[0].is_constant() && groups.is_constant() && shape()[2].is_constant(), "heads are fixed");
    need(groups.value() > 0 && shape()[0].value() % groups.value() == 0, "each head of k serves as many of q");
    need(is_float(dtype()) && dtype() != DType::kF64, "it is of f32 or a 16-bit float");
    need_lengths(4, 1);
    need_lengths(5, 2);
    const Dim sequences = operand(4).shape[0];
    need(operand(3).shape == Shape{sequences + 1} && operand(5).shape[0] == sequences, "it has S sequences throughout");
    need(op.paged()->page_tokens > 0 && op.zeroed_rows == ZeroedRows::kNone, "it has pages, and zeroes no row");
    need(provably_le(0, op.band.before.value_or(0)) && provably_le(0, op.band.after.value_or(0)),
         "a token sees itself");
  }

  const Graph& graph_;
  ValueId value_;
  const Node& node_;
};

}  // namespace

void verify(const Graph& graph) {
  for (ValueId value = 0; value < graph.size(); ++value) NodeVerifier(graph, value).run();
  for (const GraphPort& port : graph.outputs) BRAZE_ASSERT(port.value >= 0 && port.value < graph.size());
}

}  // namespace braze
