#include "braze/frontends/onnx/tensors.h"

#include <charconv>

#include "braze/frontends/codes.h"
#include "braze/frontends/onnx/model.h"
#include "braze/support/arithmetic.h"
#include "braze/support/limits.h"
#include "braze/support/text.h"

namespace braze::onnx {
namespace {

using proto::TensorProto;

// A tensor's elements, which a typed field may hold in a wider type than their own.
struct Elements {
  StoredBytes stored;
  DType dtype = DType::kF32;
};

// The integer type with the same bits, for the types that ONNX stores as integers.
DType bits_type(DType dtype) { return is_half(dtype) ? DType::kU16 : dtype; }

uint64_t parse_count(const proto::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("its external data has the {} {}, which is not a byte count. Export the model again.", entry.key(),
         in_quotes(text));
  }
  return count;
}

StoredBytes external_data(Model& model, const TensorProto& tensor, uint64_t length) {
  std::string location;
  uint64_t offset = 0;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_count(entry);
    if (entry.key() == "length") length = parse_count(entry);
  }
  if (location.empty()) fail("its data is external, but it names no file. Export the model again.");
  StoredBytes stored = model.external_file(location);
  const size_t size = stored.bytes.size();
  if (offset > size || length > size - offset) {
    fail(
        "it needs {} bytes at offset {} of {}, which has only {}: that file is truncated, or is another model's. "
        "Download or export it again.",
        length, offset, in_quotes(location), size);
  }
  stored.bytes = stored.bytes.substr(offset, length);
  return stored;
}

Elements typed_field(const Model& model, const TensorProto& tensor, DType dtype) {
  const auto elements = [&](const auto& field, DType field_type) {
    const auto size = static_cast<size_t>(field.size() * size_of(field_type));
    return Elements{model.share({reinterpret_cast<const char*>(field.data()), size}), field_type};
  };
  if (dtype == DType::kF32) return elements(tensor.float_data(), dtype);
  if (dtype == DType::kF64) return elements(tensor.double_data(), dtype);
  if (dtype == DType::kI64) return elements(tensor.int64_data(), dtype);
  if (dtype == DType::kU32 || dtype == DType::kU64) return elements(tensor.uint64_data(), DType::kU64);
  return elements(tensor.int32_data(), DType::kI32);
}

Elements find_elements(Model& model, const TensorProto& tensor, DType dtype, int64_t count) {
  // A bool is read as a byte and converted, since C++ allows it no value but 0 and 1.
  const DType raw_type = dtype == DType::kBool ? DType::kU8 : dtype;
  if (tensor.data_location() == TensorProto::EXTERNAL) {
    return {external_data(model, tensor, static_cast<uint64_t>(checked_multiply(count, size_of(dtype)))), raw_type};
  }
  if (const auto raw_data = model.raw_data(tensor)) return {*raw_data, raw_type};
  return typed_field(model, tensor, dtype);
}

Tensor load(const Elements& elements, DType dtype, const Extents& extents) {
  Tensor tensor = view_or_copy(elements.stored, elements.dtype, extents);
  if (tensor.dtype() == dtype) return tensor;
  const auto bits = std::make_shared<const Tensor>(tensor.cast(bits_type(dtype)));
  return {dtype, extents, bits->data(), bits};
}

ConstantPtr stored_tensor(Model& model, const TensorProto& tensor, std::string_view name, DType dtype,
                          const Extents& extents) {
  const int64_t count = element_count(extents);
  const Elements elements = find_elements(model, tensor, dtype, count);
  const int64_t needed = checked_multiply(count, size_of(elements.dtype));
  if (std::ssize(elements.stored.bytes) != needed) {
    fail("it has {} bytes of data, but {}[{}] needs {}. The model is damaged: download or export it again.",
         elements.stored.bytes.size(), name_of(dtype), join(extents), needed);
  }
  return Constant::deferred(
      dtype, extents, [=] { return load(elements, dtype, extents); }, std::string(name));
}

}  // namespace

DType import_dtype(int64_t data_type) {
  switch (data_type) {
    // clang-format off
    case TensorProto::BOOL: return DType::kBool;
    case TensorProto::INT8: return DType::kI8;
    case TensorProto::UINT8: return DType::kU8;
    case TensorProto::INT16: return DType::kI16;
    case TensorProto::UINT16: return DType::kU16;
    case TensorProto::INT32: return DType::kI32;
    case TensorProto::UINT32: return DType::kU32;
    case TensorProto::INT64: return DType::kI64;
    case TensorProto::UINT64: return DType::kU64;
    case TensorProto::FLOAT16: return DType::kF16;
    case TensorProto::BFLOAT16: return DType::kBF16;
    case TensorProto::FLOAT: return DType::kF32;
    case TensorProto::DOUBLE: return DType::kF64;
    case TensorProto::UNDEFINED: fail("it has no element type. Export the model again.");
    default: break;
      // clang-format on
  }
  const bool is_named = data_type > 0 && data_type <= TensorProto::DataType_MAX;
  unsupported(
      "the element type {} is not supported. Export with bools, integers of 8 bits or more, or floats of 16 "
      "bits or more.",
      is_named ? TensorProto::DataType_Name(static_cast<int>(data_type)) : std::to_string(data_type));
}

ConstantPtr import_tensor(Model& model, const TensorProto& tensor, std::string_view name) {
  if (tensor.has_segment()) unsupported("tensors in segments are not supported. Save each tensor whole.");
  const Extents extents(tensor.dims().begin(), tensor.dims().end());
  const int64_t count = element_count(extents);
  limits::check_extents(extents);
  const bool is_signed = tensor.data_type() == TensorProto::INT4;
  if (!is_signed && tensor.data_type() != TensorProto::UINT4) {
    return stored_tensor(model, tensor, name, import_dtype(tensor.data_type()), extents);
  }
  const ConstantPtr bytes = stored_tensor(model, tensor, name, DType::kU8, {count / 2 + count % 2});
  const ConstantPtr nibbles = reshaped(unpacked_nibbles(bytes, 1, count), to_shape(extents));
  ConstantPtr widened = is_signed ? sign_extended_nibbles(nibbles) : nibbles;
  model.mark_widened(widened);
  return widened;
}

}  // namespace braze::onnx
