#include "braze/frontends/onnx/operators.h"

#include <map>

namespace braze::onnx {

const Operator* find_operator(std::string_view name) {
  static const auto table = [] {
    std::map<std::string_view, Operator> rows;
    for (const auto family : {attention_operators(), control_operators(), creation_operators(), elementwise_operators(),
                              indexing_operators(), layout_operators(), normalization_operators(), product_operators(),
                              quantization_operators(), reduction_operators(), resize_operators(),
                              runtime_attention_operators(), window_operators()}) {
      for (const Operator& row : family) rows.emplace(row.name, row);
    }
    return rows;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace braze::onnx
