// Operators that only pass values on, by a choice that is made when compiling.
#include "braze/frontends/onnx/ops/common.h"

namespace braze::onnx {
namespace {

Values identity(Builder& /*builder*/, Call& call) { return {call.operand(0)}; }

Values dropout(Builder& builder, Call& call) {
  if (call.optional_operand(2) && call.known_integer(2, "training mode") != 0) {
    unsupported("training mode is not supported. Export the model after calling eval() on it.");
  }
  call.ignore_operand(1);
  call.ignore("ratio");
  call.ignore("seed");
  const ValueId x = call.operand(0);
  return {x, builder.broadcast(builder.scalar(DType::kBool, 1), builder.shape(x))};
}

// TorchScript exports x[:, :1].squeeze(1) as a branch on min(n, 1) == 1, which only an empty x takes the other way.
bool condition_holds(Builder& builder, Call& call) {
  const Dim condition = call.known_dim(0, "condition");
  const Dim usual = if_nothing_is_empty(condition);
  if (!usual.is_constant()) return call.known_integer(0, "condition") != 0;
  for_each_variable(condition, [&](const Atom& symbol) {
    builder.require_at_most(1, to_dim(&symbol), "takes another branch for an empty tensor");
  });
  return usual != 0;
}

Values branch(Builder& builder, Call& call) {
  const bool holds = condition_holds(builder, call);
  call.ignore(holds ? "else_branch" : "then_branch");
  return call.inline_graph(holds ? "then_branch" : "else_branch");
}

constexpr Operator kOperators[] = {
    {"Dropout", 10, dropout},
    {"Identity", 1, identity},
    {"If", 1, branch},
};

}  // namespace

std::span<const Operator> control_operators() { return kOperators; }

}  // namespace braze::onnx
