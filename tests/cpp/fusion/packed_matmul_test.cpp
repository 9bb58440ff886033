#include <gtest/gtest.h>

#include <array>

#include "braze/fusion/fusion.h"
#include "braze/graph/builder.h"

namespace braze {
namespace {

constexpr WeightFormat kFormat{4, 128, Zeros::kWhole};

// tanh(left x a packed weight [32, 128]), with `left` stored by rows or by columns.
FusedGraph fused_product(bool by_columns) {
  Graph graph;
  Builder builder(graph);
  const Dim rows = Dim::symbol("rows");
  const auto transposed = [&](ValueId matrix) { return builder.transpose(matrix, std::array{1, 0}); };
  const ValueId left = by_columns ? transposed(builder.input("x", {DType::kF16, {128, rows}}))
                                  : builder.input("x", {DType::kF16, {rows, 128}});
  const std::vector operands{builder.constant(Tensor(DType::kU32, {2, 2, 128})),
                             builder.constant(Tensor(DType::kF16, {1, 32})),
                             builder.constant(Tensor(DType::kU8, {1, 32}))};
  const ValueId weight = builder.append({DequantizeOp{kFormat, true}, operands, {DType::kF16, {32, 128}}});
  builder.output("y", builder.apply(Function::kTanh, {builder.matmul(left, transposed(weight))}));
  return fuse(graph);
}

TEST(PackedMatMul, IsOneRegionWithItsEpilogue) {
  const FusedGraph fused = fused_product(false);
  ASSERT_EQ(fused.regions.size(), 1);
  const Region& region = fused.regions[0].region;
  EXPECT_EQ(region.name, "matmul+tanh");
  EXPECT_EQ(region.domain, (Shape{1, Dim::symbol("rows"), 32}));
  const PackedWeight packed = region.matmul().packed.value_or(PackedWeight{});
  ASSERT_EQ(packed.format, kFormat);
  EXPECT_EQ(region.buffers[region.matmul().right.buffer].type.dtype, DType::kU32);
  EXPECT_EQ(region.buffers[packed.scales].type.dtype, DType::kF16);
  EXPECT_EQ(region.buffers[packed.zeros].type.dtype, DType::kU8);
}

TEST(PackedMatMul, GetsItsLeftOperandByRows) {
  const FusedGraph fused = fused_product(true);
  ASSERT_EQ(fused.regions.size(), 2);
  EXPECT_EQ(fused.regions[1].region.matmul().left.column_stride, 1);
}

}  // namespace
}  // namespace braze
