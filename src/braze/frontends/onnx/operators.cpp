#include "braze/frontends/onnx/operators.h"

#include <map>

namespace braze::onnx {
namespace {

const std::map<std::string_view, Operator>& operators_by_name() {
  static const auto table = [] {
    std::map<std::string_view, Operator> rows;
    for (const auto family : {attention_operators(), control_operators(), creation_operators(), elementwise_operators(),
                              indexing_operators(), layout_operators(), normalization_operators(), product_operators(),
                              quantization_operators(), reduction_operators()}) {
      for (const Operator& row : family) rows.emplace(row.name, row);
    }
    return rows;
  }();
  return table;
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  const auto found = operators_by_name().find(name);
  return found == operators_by_name().end() ? nullptr : &found->second;
}

}  // namespace braze::onnx
