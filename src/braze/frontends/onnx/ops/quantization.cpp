// Quantized tensors. Each becomes integer codes, with a zero point and a scale for each group of them.
#include <algorithm>

#include "braze/frontends/onnx/ops/common.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze::onnx {
namespace {

using enum Function;

Values dequantize_linear(Builder& builder, Call& call) {
  const ValueId codes = call.operand(0);
  const ValueId scale = call.operand(1);
  const Shape& shape = builder.shape(codes);
  const int64_t given_axis = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  if (block < 0) fail("its block_size is {}, which is negative", block);

  // Scales and zeros come one for the tensor, one for each position of an axis, or one for each block along it.
  const auto spread = [&](ValueId parameter) {
    if (product(builder.shape(parameter)) == 1) return builder.reshape(parameter, {});
    const int axis = resolve_axis(given_axis, builder.rank(codes));
    if (block == 0) return builder.reshape(parameter, with_extent(Shape(shape.size(), 1), axis, shape[axis]));
    const ValueId blocks = builder.broadcast(parameter, with_extent(shape, axis, ceil_div(shape[axis], block)));
    return remap_axis(builder, blocks, axis, shape[axis], [&](Dim position) { return floor_div(position, block); });
  };
  const ValueId zero = call.optional_operand(2) ? call.operand(2) : builder.scalar(builder.dtype(codes), 0);
  const DType dtype = call.integer("output_dtype", 0) == 0 ? builder.dtype(scale) : call.dtype("output_dtype");
  return {stored_as(builder, builder.apply(kDequantize, {codes, spread(zero), spread(scale)}), dtype)};
}

// An operand of MatMulNBits that must be a weight, of `count` elements in any shape. `role` names it in messages.
ConstantPtr stored_operand(const Builder& builder, ValueId value, std::string_view role, int64_t count) {
  const auto* constant = builder.graph()[value].as<ConstantOp>();
  if (constant == nullptr) unsupported("its {} are computed, and must be an initializer. Export them as one.", role);
  if (constant->data->size() != count) {
    fail("its {} {} are {}, but N, K, bits and block_size call for {} elements. Quantize the model again.", role,
         in_quotes(constant->data->name()), to_string(builder.type(value)), count);
  }
  return constant->data;
}

// `rows` x `columns` codes, a byte each. In `value` each row starts on a byte, and codes fill a byte from its low bits.
ValueId unpacked(Builder& builder, ValueId value, std::string_view role, int64_t rows, int64_t columns, int64_t bits) {
  const int64_t row_bytes = ceil_divide(checked_multiply(columns, bits), 8);
  const ConstantPtr packed = stored_operand(builder, value, role, checked_multiply(rows, row_bytes));
  if (packed->dtype() != DType::kU8) {
    fail("its {} {} are {}, and must be u8. Quantize the model again.", role, in_quotes(packed->name()),
         name_of(packed->dtype()));
  }
  const auto produce = [=] {
    const Tensor bytes = packed->load();
    Tensor codes(DType::kU8, {rows, columns});
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* from = bytes.data<uint8_t>() + row * row_bytes;
      uint8_t* to = codes.mutable_data<uint8_t>() + row * columns;
      for (int64_t i = 0; i < columns; ++i) to[i] = (from[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1);
    }
    return codes;
  };
  return builder.constant(Constant::deferred(DType::kU8, {rows, columns}, produce, packed->name()));
}

// With act-order, the group of each of K's positions.
void check_groups(const Builder& builder, ValueId value, int64_t depth, int64_t groups) {
  const ConstantPtr stored = stored_operand(builder, value, "group indices", depth);
  const Tensor indices = stored->load();
  for (int64_t i = 0; i < depth; ++i) {
    if (indices.integer_at(i) >= 0 && indices.integer_at(i) < groups) continue;
    fail("its group indices {} hold {} at position {}, but there are {} groups. Quantize the model again.",
         in_quotes(stored->name()), indices.integer_at(i), i, groups);
  }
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
  const int64_t groups = ceil_divide(depth, block);
  const Shape per_group{channels, groups};

  ValueId codes = unpacked(builder, call.operand(1), "codes", channels * groups, block, bits);
  stored_operand(builder, call.operand(2), "scales", channels * groups);
  ValueId scales = builder.reshape(call.operand(2), per_group);
  ValueId zeros = builder.broadcast(builder.scalar(DType::kU8, 1 << (bits - 1)), per_group);
  if (const std::optional<ValueId> given = call.optional_operand(3); given && is_float(builder.dtype(*given))) {
    stored_operand(builder, *given, "zero points", channels * groups);
    zeros = builder.reshape(*given, per_group);
  } else if (given) {
    zeros = unpacked(builder, *given, "zero points", channels, groups, bits);
  }

  // The last group is stored whole, however short it is.
  const auto cut_to_depth = [&](ValueId x) {
    return builder.slice(builder.reshape(x, {channels, groups * block}), 1, 0, depth);
  };
  const std::optional<ValueId> order = call.optional_operand(4);
  if (order) check_groups(builder, *order, depth, groups);
  codes = order ? cut_to_depth(codes) : builder.reshape(codes, {channels, groups, block});
  for (ValueId* parameter : {&scales, &zeros}) {
    *parameter = order ? builder.take(*parameter, builder.reshape(*order, {depth}), 1)
                       : builder.reshape(*parameter, {channels, groups, 1});
  }
  const DType dtype = builder.dtype(scales);
  ValueId weight = 0;
  if (is_float(builder.dtype(zeros))) {
    const ValueId centred = builder.apply(kSub, {builder.cast(codes, DType::kF32), zeros});
    weight = stored_as(builder, builder.apply(kMul, {centred, scales}), dtype);
  } else {
    weight = builder.apply(kDequantize, {codes, zeros, scales});
  }
  const ValueId product =
      builder.matmul(call.operand(0), builder.move_axis(order ? weight : cut_to_depth(weight), 0, 1));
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
