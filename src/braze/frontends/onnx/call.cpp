#include "braze/frontends/onnx/call.h"

#include <algorithm>

#include "braze/frontends/onnx/model.h"
#include "braze/frontends/onnx/tensors.h"
#include "braze/support/limits.h"
#include "braze/support/text.h"
#include "braze_onnx.pb.h"

namespace braze::onnx {
namespace {

using proto::AttributeProto;

template <class T>
T only_element(const std::vector<T>& elements, std::string_view role) {
  if (elements.size() != 1) fail("its {} must be one number, not [{}]", role, join(elements));
  return elements.front();
}

}  // namespace

int Call::bits_of(const ConstantPtr& tensor) const {
  return model_.is_widened(tensor) ? 4 : static_cast<int>(8 * size_of(tensor->dtype()));
}

ValueId Call::operand(size_t position) {
  const std::optional<ValueId> value = optional_operand(position);
  if (!value) fail("its input {} is missing", position);
  return *value;
}

std::optional<ValueId> Call::optional_operand(size_t position) {
  operands_read_.insert(position);
  return position < site_.operands.size() ? site_.operands[position].value : std::nullopt;
}

Values Call::operands() {
  Values values{operand(0)};
  while (values.size() < site_.operands.size()) values.push_back(operand(values.size()));
  return values;
}

std::vector<Dim> Call::known_dims(size_t position, std::string_view role) {
  const ValueId value = operand(position);
  if (is_float(builder_.dtype(value))) fail("its {} must be integers, not {}", role, to_string(builder_.type(value)));
  // Such a list has at most two numbers for an axis, or one for a result.
  const int64_t count = product(builder_.shape(value)).constant().value_or(0);
  if (count > std::max<int64_t>(int64_t{2} * limits::kRank, result_count())) {
    unsupported("the {} has {} numbers, and a tensor has at most {} axes. Check the model.", role, count,
                limits::kRank);
  }
  if (auto dims = builder_.known_integers(value)) return *dims;
  const std::optional<Tensor> tensor = builder_.known_tensor(value);
  if (!tensor) refuse_unknown(position, role);
  const Tensor integers = tensor->cast(DType::kI64);
  return {integers.data<int64_t>(), integers.data<int64_t>() + integers.size()};
}

Dim Call::known_dim(size_t position, std::string_view role) { return only_element(known_dims(position, role), role); }

Integers Call::known_integers(size_t position, std::string_view role) {
  const std::vector<Dim> dims = known_dims(position, role);
  if (auto integers = static_extents(dims)) return *integers;
  unsupported("the {}, {}, must be constant, not {}. Pin those dimensions with --dim.", role,
              in_quotes(site_.operands[position].name), printable(to_string(dims)));
}

int64_t Call::known_integer(size_t position, std::string_view role) {
  return only_element(known_integers(position, role), role);
}

void Call::refuse_unknown(size_t position, std::string_view role) const {
  unsupported(
      "the {}, {}, must be known when compiling, and can't depend on tensor data. Export it as a constant, or "
      "as integer arithmetic on shapes.",
      role, in_quotes(site_.operands[position].name));
}

const AttributeProto& Call::attribute(std::string_view name, int type) {
  const auto found = site_.attributes.find(name);
  if (found == site_.attributes.end()) fail("its attribute '{}' is missing", name);
  if (found->second->type() != type) {
    fail("its attribute '{}' must be {}, not {}", name, AttributeProto::AttributeType_Name(type),
         AttributeProto::AttributeType_Name(found->second->type()));
  }
  attributes_read_.emplace(name);
  return *found->second;
}

int64_t Call::integer(std::string_view name) { return attribute(name, AttributeProto::INT).i(); }
double Call::real(std::string_view name) { return attribute(name, AttributeProto::FLOAT).f(); }
std::string_view Call::text(std::string_view name) { return attribute(name, AttributeProto::STRING).s(); }
DType Call::dtype(std::string_view name) { return import_dtype(integer(name)); }

Integers Call::integers(std::string_view name) {
  const auto& values = attribute(name, AttributeProto::INTS).ints();
  return {values.begin(), values.end()};
}

std::vector<double> Call::reals(std::string_view name) {
  const auto& values = attribute(name, AttributeProto::FLOATS).floats();
  return {values.begin(), values.end()};
}

ConstantPtr Call::tensor(std::string_view name) {
  return import_tensor(model_, attribute(name, AttributeProto::TENSOR).t(), site_.result_name);
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string_view chosen = has(name) ? text(name) : *choices.begin();
  if (std::ranges::count(choices, chosen) > 0) return chosen;
  unsupported("{}={} is not supported. Export with {}.", name, in_quotes(chosen), join(choices, " or ", in_quotes));
}

Values Call::inline_graph(std::string_view name) {
  return site_.inline_graph(attribute(name, AttributeProto::GRAPH).g());
}

std::optional<std::vector<Dim>> Call::moved_dims(std::string_view name, size_t position, int moved_in) {
  if (opset() < moved_in) return has(name) ? std::optional(to_shape(integers(name))) : std::nullopt;
  return optional_operand(position) ? std::optional(known_dims(position, name)) : std::nullopt;
}

std::optional<Integers> Call::moved_integers(std::string_view name, size_t position, int moved_in) {
  if (opset() < moved_in) return has(name) ? std::optional(integers(name)) : std::nullopt;
  return optional_operand(position) ? std::optional(known_integers(position, name)) : std::nullopt;
}

Call Call::nested(ValueId operand, std::string_view prefix) {
  Site site{.opset = site_.opset, .operands = {{site_.result_name, operand}}, .result_count = 1};
  for (const auto& [name, attribute] : site_.attributes) {
    if (!name.starts_with(prefix)) continue;
    site.attributes.emplace(name.substr(prefix.size()), attribute);
    attributes_read_.emplace(name);
  }
  return {model_, builder_, layers_, std::move(site)};
}

void Call::refuse_unread() const {
  std::vector<std::string> unread;
  for (size_t position = 0; position < site_.operands.size(); ++position) {
    if (!site_.operands[position].value || operands_read_.contains(position)) continue;
    unread.push_back(fmt::format("input {}", position));
  }
  for (const auto& [name, attribute] : site_.attributes) {
    if (!attributes_read_.contains(name)) unread.push_back("the attribute " + in_quotes(name));
  }
  if (unread.empty()) return;
  unsupported("{} {} not supported in opset {}. Check the model with onnx.checker, and export it again.",
              join(unread, " and "), unread.size() == 1 ? "is" : "are", opset());
}

}  // namespace braze::onnx
