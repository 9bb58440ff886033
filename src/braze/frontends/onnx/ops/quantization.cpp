// Quantized tensors. Each becomes integer codes, with a zero point and a scale for each group of them.
#include <algorithm>

#include "braze/frontends/codes.h"
#include "braze/frontends/onnx/ops/common.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze::onnx {
namespace {

using enum Function;

// Elementwise, since only a product that reads the result knows which axis is K: see quantized_product.h.
Values dequantize_linear(Builder& builder, Call& call) {
  const ValueId codes = call.operand(0);
  const Shape& shape = builder.shape(codes);
  const int64_t given_axis = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  if (block < 0) fail("its block_size is {}, which is negative", block);

  // Scales and zeros come one for the tensor, one for each position of an axis, or one for each block along it.
  const auto spread = [&](size_t position, std::string_view role) {
    const ValueId parameter = call.operand(position);
    const Shape& given = builder.shape(parameter);
    if (product(given) == 1) return builder.reshape(parameter, {});
    const int axis = resolve_axis(given_axis, builder.rank(codes));
    const Shape wanted = block == 0 ? Shape{shape[axis]} : with_extent(shape, axis, ceil_div(shape[axis], block));
    const bool fits = block == 0 ? product(given) == shape[axis] : given == wanted;
    if (!fits && static_extents(given) && static_extents(wanted)) {
      fail("its {} {} are {}, but its input, axis and block_size call for {}. Quantize the model again.", role,
           in_quotes(call.operand_name(position)), to_string(builder.type(parameter)), to_string(wanted));
    }
    if (block == 0) return builder.reshape(parameter, with_extent(Shape(shape.size(), 1), axis, shape[axis]));
    return remap_axis(builder, builder.broadcast(parameter, wanted), axis, shape[axis],
                      [&](Dim at) { return floor_div(at, block); });
  };
  const ValueId scale = spread(1, "scales");
  const ValueId zero = call.optional_operand(2) ? spread(2, "zero points") : builder.scalar(builder.dtype(codes), 0);
  const DType dtype = call.integer("output_dtype", 0) == 0 ? builder.dtype(scale) : call.dtype("output_dtype");
  return {stored_as(builder, builder.apply(kDequantize, {codes, zero, scale}), dtype)};
}

// Whether `given` is `wanted` with neighbouring axes merged, and any axes of 1. Both have the same number of elements.
bool is_flattening(const Extents& given, const Extents& wanted) {
  int64_t given_so_far = 1;
  int64_t wanted_so_far = 1;
  auto next = wanted.begin();
  for (const int64_t extent : given) {
    given_so_far *= extent;
    while (wanted_so_far < given_so_far) wanted_so_far *= *next++;
    if (wanted_so_far != given_so_far) return false;
  }
  return true;
}

// An operand of MatMulNBits that must be a weight, of the shape `wanted` or flatter. `role` names it in messages.
ConstantPtr stored_operand(const Builder& builder, ValueId value, std::string_view role, const Extents& wanted) {
  const auto* constant = builder.graph()[value].as<ConstantOp>();
  if (constant == nullptr) unsupported("its {} are computed, and must be an initializer. Export them as one.", role);
  const int64_t count = element_count(wanted);
  if (constant->data->size() != count || !is_flattening(constant->data->extents(), wanted)) {
    fail("its {} {} are {}, but N, K, bits and block_size call for {} elements, as [{}]. Quantize the model again.",
         role, in_quotes(constant->data->name()), to_string(builder.type(value)), count, join(wanted));
  }
  return constant->data;
}

// Codes of `shape`, a byte each, as a matrix with the same last axis. In `value` each of its rows starts on a byte, and
// codes fill a byte from its low bits.
ConstantPtr unpacked(const Builder& builder, ValueId value, std::string_view role, Extents shape, int64_t bits) {
  const int64_t columns = shape.back();
  const int64_t rows = element_count(shape) / columns;
  shape.back() = ceil_divide(checked_multiply(columns, bits), 8);
  const ConstantPtr packed = stored_operand(builder, value, role, shape);
  if (packed->dtype() != DType::kU8) {
    fail("its {} {} are {}, and must be u8. Quantize the model again.", role, in_quotes(packed->name()),
         name_of(packed->dtype()));
  }
  return bits == 4 ? unpacked_nibbles(packed, rows, columns) : reshaped(packed, {rows, columns});
}

Values matmul_n_bits(Builder& builder, Call& call) {
  const int64_t depth = call.integer("K");
  const int64_t channels = call.integer("N");
  const int64_t bits = call.integer("bits", 4);
  const int64_t block = call.integer("block_size");
  call.ignore("accuracy_level");  // it allows less accuracy, and asks for none
  const std::string name = in_quotes(call.operand_name(1));
  if (bits != 4 && bits != 8) unsupported("its weight {} has {} bits. Quantize it to 4 or 8.", name, bits);
  if (call.flag("weight_prepacked"))
    unsupported("its weight {} is packed for one of ONNX Runtime's kernels. Use the model from before that.", name);
  if (depth < 1 || channels < 1 || block < 1 || std::max({depth, channels, block}) > kMaxExtent) {
    fail("its K, N and block_size are {}, {} and {}, which are not all sizes", depth, channels, block);
  }
  const ValueId codes = call.operand(1);
  const ValueId scales = call.operand(2);
  const std::optional<ValueId> zeros = call.optional_operand(3);
  const std::optional<ValueId> order = call.optional_operand(4);

  const auto describe = [&] {
    const int64_t groups = ceil_divide(depth, block);
    const auto per_group = [&](ValueId value, std::string_view role) {
      return reshaped(stored_operand(builder, value, role, {channels, groups}), {channels, groups});
    };
    // The last group is stored whole, however short it is.
    const ConstantPtr blocks = unpacked(builder, codes, "codes", {channels, groups, block}, bits);
    const Shape shape{channels, depth};
    QuantizedWeight weight{.dtype = builder.dtype(scales),
                           .bits = static_cast<int>(bits),
                           .group = block,
                           .codes = viewed(reshaped(blocks, {channels, groups * block}), shape, identity_index(shape)),
                           .scales = per_group(scales, "scales")};
    if (zeros) {
      weight.zeros = is_float(builder.dtype(*zeros))
                         ? per_group(*zeros, "zero points")
                         : unpacked(builder, *zeros, "zero points", {channels, groups}, bits);
    }
    if (order) weight.group_indices = stored_operand(builder, *order, "group indices", {depth});
    return weight;
  };
  const std::string key =
      join(Integers{codes, scales, zeros.value_or(-1), order.value_or(-1), channels, depth, bits, block});
  const ValueId product = call.quantized_layers().multiply(call.operand(0), key, describe);
  const std::optional<ValueId> bias = call.optional_operand(5);
  return {bias ? builder.apply(kAdd, {product, *bias}) : product};
}

constexpr Operator kOperators[] = {
    {"DequantizeLinear", 10, dequantize_linear},
    {"com.microsoft.MatMulNBits", 1, matmul_n_bits},
};

}  // namespace

std::span<const Operator> quantization_operators() { return kOperators; }

}  // namespace braze::onnx
