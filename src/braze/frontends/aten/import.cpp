#include "braze/frontends/aten/import.h"

#include "braze/frontends/aten/operators.h"

namespace braze::aten {
namespace {

const std::map<std::string_view, Lowering>& lowerings() {
  static const auto by_name = [] {
    std::map<std::string_view, Lowering> table;
    for (const auto family : {elementwise_operators(), indexing_operators(), layout_operators(), product_operators(),
                              reduction_operators(), window_operators()}) {
      for (const Operator& op : family) table.emplace(op.name, op.lower);
    }
    return table;
  }();
  return by_name;
}

ValueId add_input(Builder& builder, const Node& node) {
  const TensorType& type = node.results.at(0);
  std::vector<std::string> axis_names;
  for (const Dim& size : type.shape) axis_names.push_back(size.as_atom() != nullptr ? size.as_atom()->name : "");
  return builder.input(node.source.name, type, std::move(axis_names));
}

// Extents that only Dynamo's guards make equal become checks, and PyTorch's spelling of them is kept.
ValueId conform(Builder& builder, ValueId value, const TensorType& expected) {
  if (is_float(builder.dtype(value)) && is_float(expected.dtype)) value = stored_as(builder, value, expected.dtype);
  const TensorType& type = builder.type(value);
  if (type == expected) return value;
  const std::string what = fmt::format("gives {} where PyTorch gives {}", to_string(type), to_string(expected));
  if (type.dtype != expected.dtype || type.rank() != expected.rank()) fail("it {}", what);
  for (int axis = 0; axis < type.rank(); ++axis) builder.require_equal(type.shape[axis], expected.shape[axis], what);
  return builder.view(value, expected.shape, identity_index(expected.shape));
}

void import_node(Builder& builder, const Node& node, Values& results) {
  Call call(builder, node, results);
  const std::string& op = node.source.op_type;
  const Values values = op == "input"      ? Values{add_input(builder, node)}
                        : op == "constant" ? Values{call.tensor("data")}
                                           : lowerings().at(op)(builder, call);
  BRAZE_ASSERT(values.size() == node.results.size());
  for (size_t i = 0; i < values.size(); ++i) results.push_back(conform(builder, values[i], node.results[i]));
}

}  // namespace

std::vector<std::string_view> operator_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, lowering] : lowerings()) names.push_back(name);
  return names;
}

Graph import_program(const Program& program) {
  Graph graph{.symbols = program.symbols};
  Builder builder(graph);
  Values results;
  for (const Node& node : program.nodes) {
    builder.set_origins({static_cast<int32_t>(graph.sources.size())});
    graph.sources.push_back(node.source);
    try {
      import_node(builder, node, results);
    } catch (const InternalError&) {
      throw;
    } catch (const Error& error) {  // PyTorch has accepted the program, so the lack is Braze's
      unsupported("{}: {}", node.source.describe(), error.what());
    }
  }
  for (const auto& [name, result] : program.outputs) builder.output(name, results.at(result.number));
  return graph;
}

}  // namespace braze::aten
