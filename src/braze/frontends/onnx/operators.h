// The table of ONNX operators. A new one is a function and a row in a file of ops/.
#pragma once

#include <span>
#include <string_view>

#include "braze/frontends/onnx/call.h"

namespace braze::onnx {

// Raise it only after reading what the new opset changes in the operators below.
constexpr int kNewestOpset = 28;

struct Operator {
  std::string_view name;  // outside the standard domain, after the domain and a dot
  // It is right from this opset to kNewestOpset.
  int first_opset;
  // Gives every result, wanted or not. Errors need not name the node.
  Values (*decompose)(Builder&, Call&);
};

// Null if there is none.
const Operator* find_operator(std::string_view name);

std::span<const Operator> attention_operators();
std::span<const Operator> control_operators();
std::span<const Operator> creation_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> layout_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> product_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> runtime_attention_operators();
std::span<const Operator> window_operators();

}  // namespace braze::onnx
