#include "braze/compiler/calibration/algebra.h"

#include <algorithm>
#include <array>

namespace braze {
namespace {

using enum Function;

Graph multiply_graph() {
  SymbolicGraph graph;
  const ValueId a = graph.input({"m", "k"});
  return graph.finish({graph.builder().matmul(a, graph.input({"k", "n"}))});
}

Graph times_transpose_graph() {
  SymbolicGraph graph;
  const ValueId a = graph.input({"m", "k"});
  return graph.finish({graph.builder().matmul(a, graph.transposed(graph.input({"n", "k"})))});
}

Graph subtract_earlier_graph() {
  SymbolicGraph graph;
  Builder& builder = graph.builder();
  const ValueId c = graph.input({"m", "n"});
  const ValueId a = graph.input({"k", "width"});
  const ValueId b = graph.input({"k", "n"});
  const ValueId columns = builder.slice(a, 1, builder.shape(a)[0], builder.shape(c)[0]);
  return graph.finish({builder.apply(kSub, {c, builder.matmul(graph.transposed(columns), b)})});
}

Graph add_later_graph() {
  SymbolicGraph graph;
  Builder& builder = graph.builder();
  const ValueId c = graph.input({"m", "n"});
  const ValueId a = graph.input({"m", "width"});
  const ValueId b = graph.input({"k", "n"});
  const Dim depth = builder.shape(b)[0];
  const ValueId columns = builder.slice(a, 1, builder.shape(a)[1] - depth, depth);
  return graph.finish({builder.apply(kAdd, {builder.matmul(columns, b), c})});
}

Graph take_columns_graph() {
  SymbolicGraph graph;
  const ValueId columns = graph.transposed(graph.input({"m", "n"}));
  return graph.finish({graph.builder().take(columns, graph.input({"count"}, DType::kI32), 0)});
}

Graph diagonal_graph() {
  SymbolicGraph graph;
  const ValueId a = graph.input({"n", "n"});
  const Shape shape{graph.builder().shape(a)[0]};
  const Dim i = identity_index(shape)[0];
  return graph.finish({graph.builder().view(a, shape, {i, i})});
}

Graph column_squares_graph() {
  SymbolicGraph graph;
  const ValueId a = graph.input({"m", "n"});
  return graph.finish(
      {graph.builder().reduce(Reduction::kSum, graph.builder().apply(kMul, {a, a}), std::array{0}, false)});
}

}  // namespace

ValueId SymbolicGraph::input(std::initializer_list<const char*> symbols, DType dtype) {
  Shape shape;
  for (const char* name : symbols) {
    auto symbol = std::ranges::find(graph_.symbols, name, &SymbolInfo::name);
    if (symbol == graph_.symbols.end()) symbol = graph_.symbols.insert(symbol, {name, {1, kMaxExtent}});
    shape.push_back(symbol->dim());
  }
  return builder_.input(fmt::format("operand {}", graph_.inputs.size()), {dtype, std::move(shape)});
}

Graph SymbolicGraph::finish(std::initializer_list<ValueId> outputs) {
  for (const ValueId value : outputs) builder_.output(fmt::format("result {}", graph_.outputs.size()), value);
  return remove_dead_nodes(std::move(graph_));
}

Algebra::Algebra(LocalDevice& device)
    : device_(device),
      multiply_(device, multiply_graph()),
      times_transpose_(device, times_transpose_graph()),
      subtract_earlier_(device, subtract_earlier_graph()),
      add_later_(device, add_later_graph()),
      take_columns_(device, take_columns_graph()),
      diagonal_(device, diagonal_graph()),
      column_squares_(device, column_squares_graph()) {}

void Algebra::multiply(const DeviceTensor& a, const DeviceTensor& b, const DeviceTensor& result) {
  multiply_.run({a, b}, {result});
}

DeviceTensor Algebra::times_transpose(const DeviceTensor& a, const DeviceTensor& b) {
  return times_transpose_.run({a, b}).front();
}

void Algebra::subtract_earlier(const DeviceTensor& c, const DeviceTensor& a, const DeviceTensor& b,
                               const DeviceTensor& result) {
  subtract_earlier_.run({c, a, b}, {result});
}

void Algebra::add_later(const DeviceTensor& c, const DeviceTensor& a, const DeviceTensor& b,
                        const DeviceTensor& result) {
  add_later_.run({c, a, b}, {result});
}

void Algebra::take_columns(const DeviceTensor& a, const DeviceTensor& indices, const DeviceTensor& result) {
  take_columns_.run({a, indices}, {result});
}

DeviceTensor Algebra::take_columns(const DeviceTensor& a, const DeviceTensor& indices) {
  return take_columns_.run({a, indices}).front();
}

Tensor Algebra::diagonal(const DeviceTensor& a) { return device_.download(diagonal_.run({a}).front()); }

Tensor Algebra::column_squares(const DeviceTensor& a) { return device_.download(column_squares_.run({a}).front()); }

}  // namespace braze
