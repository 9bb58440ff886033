#include "braze/frontends/aten/call.h"

#include <algorithm>

#include "braze/frontends/lowering.h"

namespace braze::aten {
namespace {

[[noreturn]] void refuse_computed(std::string_view name) {
  unsupported("its argument '{}' must be known when compiling, and the model computes it. Pass a constant.", name);
}

}  // namespace

const Argument& Call::argument(std::string_view name) const {
  const auto found = node_.arguments.find(name);
  if (found == node_.arguments.end()) internal_error("{} has no argument '{}'", node_.source.op_type, name);
  return found->second;
}

bool Call::has(std::string_view name) const {
  return node_.arguments.contains(name) && !std::holds_alternative<std::monostate>(argument(name).value);
}

bool Call::is_size(std::string_view name) const { return std::holds_alternative<Dim>(argument(name).value); }

// A number has the widest type of its kind, as in Python.
ValueId Call::value_of(const Argument& argument) {
  if (const auto* result = std::get_if<ResultId>(&argument.value)) return earlier_.at(result->number);
  if (const auto* data = std::get_if<ConstantPtr>(&argument.value)) return builder_.constant(*data);
  if (const auto* truth = std::get_if<bool>(&argument.value)) return builder_.scalar(DType::kBool, *truth ? 1 : 0);
  if (const auto* number = std::get_if<double>(&argument.value)) return builder_.scalar(DType::kF64, *number);
  const Dim size = std::get<Dim>(argument.value);
  if (!size.is_constant()) return builder_.iota(DType::kI64, {}, size);
  return builder_.constant(Tensor::from_integers(DType::kI64, {}, std::array{size.value()}));
}

ValueId Call::tensor(std::string_view name) { return value_of(argument(name)); }

std::vector<std::optional<ValueId>> Call::tensors(std::string_view name) {
  std::vector<std::optional<ValueId>> values;
  for (const Argument& item : std::get<std::vector<Argument>>(argument(name).value)) {
    values.push_back(std::holds_alternative<std::monostate>(item.value) ? std::nullopt : std::optional(value_of(item)));
  }
  return values;
}

ValueId Call::as(std::string_view name, DType dtype) {
  const ValueId value = tensor(name);
  // Converted here and now, so that patterns see a number.
  if (constant(name)) return builder_.constant(builder_.known_tensor(value)->cast(dtype));
  return builder_.cast(value, dtype);
}

ValueId Call::operand(std::string_view name, DType dtype) {
  if (!is_half(dtype)) return as(name, dtype);
  if (const std::optional<double> number = constant(name))
    return scalar_for(builder_, builder_.scalar(dtype, 0), *number);
  const ValueId value = tensor(name);
  return builder_.cast(value, builder_.rank(value) == 0 && builder_.dtype(value) != dtype ? DType::kF32 : dtype);
}

std::optional<double> Call::constant(std::string_view name) const {
  const auto& value = argument(name).value;
  if (const auto* number = std::get_if<double>(&value)) return *number;
  if (const auto* truth = std::get_if<bool>(&value)) return *truth ? 1 : 0;
  const auto* size = std::get_if<Dim>(&value);
  return size != nullptr && size->is_constant() ? std::optional(static_cast<double>(size->value())) : std::nullopt;
}

double Call::real(std::string_view name) const {
  const std::optional<double> number = constant(name);
  if (!number) refuse_computed(name);
  return *number;
}

std::string_view Call::text(std::string_view name) const { return std::get<std::string>(argument(name).value); }

DType Call::named_dtype(std::string_view name) const { return dtype_named(text(name)).value(); }

Dim Call::size(std::string_view name) const { return sizes(name).at(0); }

Shape Call::sizes(std::string_view name) const {
  if (!has(name)) return {};
  const Argument& whole = argument(name);
  const auto* list = std::get_if<std::vector<Argument>>(&whole.value);
  Shape sizes;
  for (const Argument& item : list != nullptr ? std::span(*list) : std::span(&whole, 1)) {
    if (!std::holds_alternative<Dim>(item.value)) refuse_computed(name);
    sizes.push_back(std::get<Dim>(item.value));
  }
  return sizes;
}

int64_t Call::integer(std::string_view name) const { return integers(name).at(0); }

std::vector<int64_t> Call::integers(std::string_view name) const {
  const std::optional<std::vector<int64_t>> numbers = static_extents(sizes(name));
  if (!numbers) refuse_computed(name);
  return *numbers;
}

int Call::axis(std::string_view name, ValueId x) const {
  return resolve_axis(integer(name), std::max(builder_.rank(x), 1));
}

}  // namespace braze::aten
