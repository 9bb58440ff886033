// One use of an ONNX operator, as its decomposition sees it: operands and attributes, and no protobuf.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "braze/frontends/quantized_layers.h"
#include "braze/graph/builder.h"

namespace braze::proto {
class AttributeProto;
class GraphProto;
}  // namespace braze::proto

namespace braze::onnx {

class Model;

using Values = std::vector<ValueId>;
using Integers = std::vector<int64_t>;
using Attributes = std::map<std::string_view, const proto::AttributeProto*>;

struct Operand {
  std::string_view name;
  std::optional<ValueId> value;  // none if it is omitted
};

// It remembers what has been asked for, so that an operand or attribute that a decomposition doesn't know is refused
// rather than ignored. Asking for what is missing, or has another type, is an Error.
class Call {
 public:
  struct Site {
    int opset = 0;
    std::vector<Operand> operands;
    Attributes attributes;
    int result_count = 0;
    std::function<Values(const proto::GraphProto&)> inline_graph;
    std::string_view result_name;  // of the first
  };

  Call(Model& model, const Builder& builder, QuantizedLayers& layers, Site site)
      : model_(model), builder_(builder), layers_(layers), site_(std::move(site)) {}

  int opset() const { return site_.opset; }
  int result_count() const { return site_.result_count; }

  QuantizedLayers& quantized_layers() const { return layers_; }
  // Of a tensor of integers: 4 for one that was widened on import.
  int bits_of(const ConstantPtr& tensor) const;

  ValueId operand(size_t position);
  std::optional<ValueId> optional_operand(size_t position);
  Values operands();
  // As the model has it, for a message. Empty if it is omitted.
  std::string_view operand_name(size_t position) const {
    return position < site_.operands.size() ? site_.operands[position].name : "";
  }

  // The elements of an operand that is needed at compile time. `role` names it in a refusal: "shape", "axes".
  std::vector<Dim> known_dims(size_t position, std::string_view role);
  Dim known_dim(size_t position, std::string_view role);
  // The same, where even a symbol won't do.
  Integers known_integers(size_t position, std::string_view role);
  int64_t known_integer(size_t position, std::string_view role);
  [[noreturn]] void refuse_unknown(size_t position, std::string_view role) const;

  bool has(std::string_view name) const { return site_.attributes.contains(name); }
  int64_t integer(std::string_view name);
  int64_t integer(std::string_view name, int64_t fallback) { return has(name) ? integer(name) : fallback; }
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  double real(std::string_view name);
  double real(std::string_view name, double fallback) { return has(name) ? real(name) : fallback; }
  std::string_view text(std::string_view name);
  Integers integers(std::string_view name);
  std::vector<double> reals(std::string_view name);
  DType dtype(std::string_view name);
  // It is named after the node's result, as the rest of the model knows it.
  ConstantPtr tensor(std::string_view name);
  // A text that must be one of `choices`, and is the first if it is missing.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  // Imports a subgraph in place, and gives its outputs.
  Values inline_graph(std::string_view name);
  // For an attribute that can't change the result.
  void ignore(std::string_view name) { attributes_read_.emplace(name); }
  void ignore_operand(size_t position) { operands_read_.insert(position); }

  // A use of another operator on `operand`, whose attributes are those of this one that start with `prefix`.
  Call nested(ValueId operand, std::string_view prefix);

  // A list that is the attribute `name` before the opset `moved_in`, and the operand at `position` from then on.
  std::optional<std::vector<Dim>> moved_dims(std::string_view name, size_t position, int moved_in);
  std::optional<Integers> moved_integers(std::string_view name, size_t position, int moved_in);

  // Throws an UnsupportedError if something has not been asked for.
  void refuse_unread() const;

 private:
  const proto::AttributeProto& attribute(std::string_view name, int type);

  Model& model_;
  const Builder& builder_;
  QuantizedLayers& layers_;
  Site site_;
  std::set<size_t> operands_read_;
  std::set<std::string, std::less<>> attributes_read_;
};

}  // namespace braze::onnx
