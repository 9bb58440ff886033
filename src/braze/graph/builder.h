// Appends nodes to a Graph, inferring their types and keeping them canonical: views are composed, and identity views
// and casts are dropped, as they are made.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "braze/graph/graph.h"

namespace braze {

// Operands that don't fit raise an Error with the rule and the actual shapes. Extents that can't be proved to fit
// become ShapeChecks of the graph. Axes are never negative.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}

  const Graph& graph() const { return graph_; }
  const TensorType& type(ValueId value) const { return graph_[value].type; }
  const Shape& shape(ValueId value) const { return type(value).shape; }
  DType dtype(ValueId value) const { return type(value).dtype; }
  int rank(ValueId value) const { return type(value).rank(); }

  // The source nodes that new nodes and checks are charged to.
  void set_origins(Origins origins) { origins_ = std::move(origins); }
  void mark(ValueId value, Idiom idiom);

  ValueId input(std::string name, TensorType type, std::vector<std::string> axis_names = {});
  void output(std::string name, ValueId value);

  ValueId constant(ConstantPtr data);
  ValueId constant(Tensor tensor);
  // Of rank 0.
  ValueId scalar(DType dtype, double value);
  ValueId iota(DType dtype, Shape shape, Dim value);
  // An i64 vector of these values.
  ValueId dims(std::span<const Dim> values);

  // Broadcasts as NumPy does. A float result has the widest of the operands' float types.
  ValueId apply(Function function, std::vector<ValueId> operands);
  ValueId cast(ValueId value, DType dtype);

  // `map` is over identity_index(shape), and must stay inside `value`.
  ValueId view(ValueId value, Shape shape, Index map);
  ValueId reshape(ValueId value, Shape shape);
  // Axis i of the result is axis permutation[i] of `value`.
  ValueId transpose(ValueId value, std::span<const int> permutation);
  ValueId move_axis(ValueId value, int from, int to);
  ValueId broadcast(ValueId value, const Shape& shape);
  // Elements start, start + step, ... of `axis`, which must all exist.
  ValueId slice(ValueId value, int axis, Dim start, Dim count, int64_t step = 1);

  ValueId reduce(Reduction reduction, ValueId value, std::span<const int> axes, bool keep_axes);
  ValueId scan(Reduction reduction, ValueId value, int axis);
  ValueId concat(std::span<const ValueId> parts, int axis);

  // See GatherOp. The index tensors have `shape`; entries of `map` for `axes` are ignored.
  ValueId gather(ValueId data, Shape shape, Index map, std::vector<int> axes, std::vector<ValueId> indices,
                 NegativeIndex negative = NegativeIndex::kFromEnd);
  // NumPy's take: `axis` is replaced by the axes of `indices`.
  ValueId take(ValueId data, ValueId indices, int axis, NegativeIndex negative = NegativeIndex::kFromEnd);
  ValueId scatter(ValueId data, ValueId indices, ValueId updates, NegativeIndex negative = NegativeIndex::kFromEnd);

  // NumPy's matmul. With a matrix on the right, the left operand's leading axes become rows of one product.
  ValueId matmul(ValueId left, ValueId right);

  // See MatMulOp.
  ValueId grouped_matmul(ValueId left, ValueId right, ValueId ends);

  // See DequantizeOp.
  ValueId dequantize(const WeightFormat& format, DType dtype, std::vector<ValueId> operands);

  // A node exactly as given, for passes. It gains the current origins.
  ValueId append(Node node);

  // `what` completes "node 'x' (Add) ...", as in "broadcasts [2, a] with [2, b]". What is provably false fails at once.
  void require_equal(Dim left, Dim right, std::string_view what);
  void require_at_most(Dim left, Dim right, std::string_view what);
  Shape broadcast_shapes(const Shape& left, const Shape& right);

  // The elements of a small integer or bool tensor, if they depend only on shapes and constants.
  std::optional<std::vector<Dim>> known_integers(ValueId value) const;
  // The tensor, if it depends only on constants.
  std::optional<Tensor> known_tensor(ValueId value) const;

 private:
  ValueId add(Op op, std::vector<ValueId> operands, TensorType type);
  void require(ShapeCheck::Relation relation, Dim left, Dim right, std::string_view what);
  // The position that `indices` give on an axis, if it is a formula. Its range is then checked for each shape.
  std::optional<Dim> known_position(ValueId indices, Dim extent, NegativeIndex negative);
  // The value with extents that are equal by a check written as `shape` has them.
  ValueId assume_shape(ValueId value, const Shape& shape);

  Graph& graph_;
  Origins origins_;
};

}  // namespace braze
