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

// Of each of `bytes`, the field of `bits` bits that the position on its last axis picks. Fields count from the low
// bits.
ValueId field_of(Builder& builder, ValueId bytes, int64_t bits, const std::function<Dim(Dim)>& pick) {
  Integers units;
  for (int64_t shift = 0; shift < 8; shift += bits) units.push_back(int64_t{1} << shift);
  const ValueId table = builder.constant(Tensor::from_integers(DType::kU8, {std::ssize(units)}, units));
  const ValueId unit =
      remap_axis(builder, table, 0, extent(builder, bytes, -1), [&](Dim at) { return mod(pick(at), 8 / bits); });
  return builder.apply(kRem, {builder.apply(kDiv, {bytes, unit}), builder.scalar(DType::kU8, 1 << bits)});
}

// The table stays as it is stored, and only the rows that are gathered are dequantized.
Values gather_block_quantized(Builder& builder, Call& call) {
  const ValueId data = call.operand(0);
  const DType dtype = builder.dtype(data);
  const int rank = builder.rank(data);
  const int gathered = resolve_axis(call.integer("gather_axis", 0), rank);
  const int axis = resolve_axis(call.integer("quantize_axis", 1), rank);
  const int64_t block = call.integer("block_size", 128);
  const int64_t bits = call.integer("bits", 4);
  if (block < 1 || block > kMaxExtent) fail("its block_size is {}, which is not a size", block);
  if (bits != 2 && bits != 4 && bits != 8) fail("its bits is {}, but must be 2, 4 or 8", bits);
  const auto* constant = builder.graph()[data].as<ConstantOp>();
  if (constant == nullptr) unsupported("its data is computed, and must be an initializer. Export it as one.");
  const bool is_bytes = call.bits_of(constant->data) != 4;
  if (is_bytes && dtype != DType::kU8) fail("its data must be uint8, int4 or uint4, not {}", name_of(dtype));
  if (is_bytes && (gathered != 0 || axis != rank - 1 || rank < 2)) {
    fail("its data is uint8, so it must be gathered along its first axis and quantized along its last");
  }
  const int64_t per_byte = is_bytes ? 8 / bits : 1;
  const Dim length = extent(builder, data, axis) * per_byte;

  // The gathered part of an operand that has a value for each `run` of codes, `packing` of them in an element.
  const auto gather = [&](size_t position, std::string_view role, int64_t run, int64_t packing) {
    const ValueId table = call.operand(position);
    const Shape wanted = with_extent(builder.shape(data), axis, ceil_div(length, run * packing));
    if (builder.shape(table) != wanted) {
      fail("its {} {} are {}, but its data, bits and block_size call for {}. Quantize the model again.", role,
           in_quotes(call.operand_name(position)), to_string(builder.type(table)), to_string(wanted));
    }
    const ValueId spread =
        remap_axis(builder, table, axis, length, [&](Dim at) { return floor_div(at, run * packing); });
    const ValueId rows = builder.take(spread, call.operand(1), gathered);
    return packing == 1 ? rows : field_of(builder, rows, bits, [&](Dim at) { return floor_div(at, run); });
  };
  const ValueId codes = gather(0, "codes", 1, per_byte);
  const ValueId scales = gather(2, "scales", block, 1);
  const ValueId zeros = call.optional_operand(3) ? gather(3, "zero points", block, per_byte)
                                                 : builder.scalar(dtype, is_bytes ? 1 << (bits - 1) : 0);
  return {stored_as(builder, builder.apply(kDequantize, {codes, zeros, scales}), builder.dtype(scales))};
}

Values dynamic_quantize_linear(Builder& builder, Call& call) {
  constexpr double kHighest = 255;
  const ValueId x = call.operand(0);
  if (builder.dtype(x) != DType::kF32) fail("its input must be f32, not {}", name_of(builder.dtype(x)));
  const auto end_of = [&](Reduction reduction) {
    return apply_scalar(builder, combiner_of(reduction),
                        builder.reduce(reduction, x, axes_from(0, builder.rank(x)), false), 0);
  };
  const auto saturated = [&](ValueId code) {
    return apply_scalar(builder, kMin, apply_scalar(builder, kMax, code, 0), kHighest);
  };
  const ValueId lowest = end_of(Reduction::kMin);
  const ValueId range = builder.apply(kSub, {end_of(Reduction::kMax), lowest});
  const ValueId scale = builder.apply(kSelect, {apply_scalar(builder, kEqual, range, 0), builder.scalar(DType::kF32, 1),
                                                apply_scalar(builder, kDiv, range, kHighest)});
  const auto steps_of = [&](ValueId value) { return builder.apply(kRound, {builder.apply(kDiv, {value, scale})}); };
  const ValueId zero = saturated(builder.apply(kNeg, {steps_of(lowest)}));
  return {builder.cast(saturated(builder.apply(kAdd, {steps_of(x), zero})), DType::kU8), scale,
          builder.cast(zero, DType::kU8)};
}

// A zero point is for the whole operand, or for each row of the left and each column of the right.
Values matmul_integer(Builder& builder, Call& call) {
  const auto centred = [&](size_t position) {
    const ValueId codes = call.operand(position);
    const DType dtype = builder.dtype(codes);
    if (dtype != DType::kU8 && dtype != DType::kI8) fail("its inputs must be i8 or u8, not {}", name_of(dtype));
    ValueId zero = call.optional_operand(position + 2).value_or(builder.scalar(dtype, 0));
    if (builder.rank(zero) == 1)
      zero = builder.reshape(zero, product(builder.shape(zero)) == 1 ? Shape{}
                                   : position == 0                   ? Shape{extent(builder, zero, 0), 1}
                                                                     : builder.shape(zero));
    return builder.apply(kSub, {builder.cast(codes, DType::kI32),
                                builder.broadcast(builder.cast(zero, DType::kI32), builder.shape(codes))});
  };
  const ValueId left = centred(0);
  return {builder.matmul(left, centred(1))};
}

constexpr Operator kOperators[] = {
    {"DequantizeLinear", 10, dequantize_linear},     {"DynamicQuantizeLinear", 11, dynamic_quantize_linear},
    {"MatMulInteger", 10, matmul_integer},           {"com.microsoft.GatherBlockQuantized", 1, gather_block_quantized},
    {"com.microsoft.MatMulNBits", 1, matmul_n_bits},
};

}  // namespace

std::span<const Operator> quantization_operators() { return kOperators; }

}  // namespace braze::onnx
