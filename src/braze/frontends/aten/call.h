// One use of an ATen operator, as its lowering sees it: arguments by the schema's names, and PyTorch's result types.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "braze/frontends/aten/program.h"
#include "braze/graph/builder.h"

namespace braze::aten {

using Values = std::vector<ValueId>;

// Asking for a constant where the program computes the argument is an UnsupportedError.
class Call {
 public:
  Call(Builder& builder, const Node& node, const Values& earlier) : builder_(builder), node_(node), earlier_(earlier) {}

  DType dtype() const { return node_.results[0].dtype; }
  const Shape& shape() const { return node_.results[0].shape; }

  // Whether the overload has it, and it isn't None.
  bool has(std::string_view name) const;
  // Whether it is an int that follows from the inputs' shapes.
  bool is_size(std::string_view name) const;

  ValueId tensor(std::string_view name);
  // Of a list, in which None is allowed.
  std::vector<std::optional<ValueId>> tensors(std::string_view name);
  // A tensor or a number, converted to `dtype`.
  ValueId as(std::string_view name, DType dtype);
  // The same for arithmetic, where a number isn't first rounded to 16 bits: f16 x / 1e5 is not x / inf.
  ValueId operand(std::string_view name, DType dtype);

  std::optional<double> constant(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const { return has(name) && real(name) != 0; }
  std::string_view text(std::string_view name) const;
  DType named_dtype(std::string_view name) const;
  Dim size(std::string_view name) const;
  // A lone int counts as a list of one, and None as an empty one.
  Shape sizes(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  std::vector<int64_t> integers(std::string_view name) const;
  // Of `x`. As in PyTorch, a tensor of rank 0 counts as having one.
  int axis(std::string_view name, ValueId x) const;

 private:
  const Argument& argument(std::string_view name) const;
  ValueId value_of(const Argument& argument);

  Builder& builder_;
  const Node& node_;
  const Values& earlier_;
};

}  // namespace braze::aten
