// Matmuls and attention.
#include <cmath>

#include "braze/frontends/aten/operators.h"

namespace braze::aten {
namespace {

using enum Function;

Values matmul(Builder& builder, Call& call) {
  return {builder.matmul(call.tensor("self"), call.tensor(call.has("mat2") ? "mat2" : "other"))};
}

Values linear(Builder& builder, Call& call) {
  const ValueId weight = call.tensor("weight");
  const ValueId product = builder.matmul(call.tensor("input"), builder.move_axis(weight, 0, builder.rank(weight) - 1));
  return {call.has("bias") ? builder.apply(kAdd, {product, call.tensor("bias")}) : product};
}

Values add_product(Builder& builder, Call& call) {
  const auto scaled = [&](ValueId x, std::string_view factor) {
    return call.constant(factor) == 1 ? x : builder.apply(kMul, {x, call.operand(factor, call.dtype())});
  };
  const bool is_batched = call.has("batch1");
  const ValueId product =
      scaled(builder.matmul(call.tensor(is_batched ? "batch1" : "mat1"), call.tensor(is_batched ? "batch2" : "mat2")),
             "alpha");
  if (call.real("beta") == 0) return {product};  // even if `self` holds NaN
  return {builder.apply(kAdd, {product, scaled(call.tensor("self"), "beta")})};
}

Values attention(Builder& builder, Call& call) {
  if (call.real("dropout_p") != 0) {
    unsupported("its dropout_p is above 0, and Braze draws no random numbers. Call model.eval(), or pass 0.");
  }
  const ValueId q = call.tensor("query");
  const int last = builder.rank(q) - 1;
  const auto for_each_head = [&](std::string_view name) {
    const ValueId x = call.tensor(name);
    return call.flag("enable_gqa") ? repeat_heads(builder, x, builder.rank(x) - 3, extent(builder, q, -3)) : x;
  };
  const ValueId k = for_each_head("key");
  ValueId scores = builder.matmul(q, builder.move_axis(k, builder.rank(k) - 1, builder.rank(k) - 2));
  const DType wide = compute_type(call.dtype());
  const ValueId scale = call.has("scale") ? call.as("scale", wide)
                                          : builder.apply(kRsqrt, {builder.iota(wide, {}, extent(builder, q, last))});
  scores = builder.apply(kMul, {scores, scale});

  const auto keep = [&](ValueId is_seen) {
    return builder.apply(kSelect, {is_seen, scores, builder.scalar(wide, -HUGE_VAL)});
  };
  if (call.flag("is_causal")) {
    const Shape square{extent(builder, scores, -2), extent(builder, scores, -1)};
    const Index at = identity_index(square);
    scores = keep(builder.apply(kLessEqual,
                                {builder.iota(DType::kI64, square, at[1]), builder.iota(DType::kI64, square, at[0])}));
  }
  if (call.has("attn_mask")) {
    const ValueId mask = call.tensor("attn_mask");
    scores = builder.dtype(mask) == DType::kBool ? keep(mask) : builder.apply(kAdd, {scores, mask});
  }
  const ValueId weights = masked_softmax(builder, scores, builder.rank(scores) - 1);
  return {builder.matmul(stored_as(builder, weights, call.dtype()), for_each_head("value"))};
}

constexpr Operator kOperators[] = {
    {"addmm.default", add_product},
    {"baddbmm.default", add_product},
    {"bmm.default", matmul},
    {"linear.default", linear},
    {"matmul.default", matmul},
    {"mm.default", matmul},
    {"scaled_dot_product_attention.default", attention},
};

}  // namespace

std::span<const Operator> product_operators() { return kOperators; }

}  // namespace braze::aten
