#include "braze/passes/embedding_tables.h"

#include "braze/graph/composite.h"

namespace braze {
namespace {

using enum Function;

constexpr int kBits = 8;

// The node's gather, from another table of as many rows and at this place in them.
ValueId gather_from(Builder& builder, const Node& gather, const ConstantPtr& table, Dim column) {
  return builder.gather(builder.constant(table), gather.type.shape, {0, column}, {0}, {gather.operands[1]},
                        gather.as<GatherOp>()->negative);
}

ValueId vector_of(Builder& builder, DType dtype, int64_t count, const auto& element) {
  std::vector<int64_t> values;
  for (int64_t i = 0; i < count; ++i) values.push_back(element(static_cast<int>(i)));
  return builder.constant(Tensor::from_integers(dtype, {count}, values));
}

}  // namespace

ConstantPtr embedding_table(const Graph& graph, const Node& node) {
  const auto* gather = node.as<GatherOp>();
  if (gather == nullptr || node.origins.empty() || graph.sources[node.origins.back()].op_type != kEmbeddingKind) {
    return nullptr;
  }
  const auto* table = graph[node.operands[0]].as<ConstantOp>();
  const bool takes_rows = gather->axes == std::vector{0} && gather->map == Index{0, identity_index(node.type.shape)[1]};
  return table != nullptr && takes_rows ? table->data : nullptr;
}

ValueId dequantized_rows(Builder& builder, const Node& embedding, const QuantizedMatrix& table) {
  const ValueId codes = gather_from(builder, embedding, table.codes, embedding.as<GatherOp>()->map[1]);
  const ValueId scales = gather_from(builder, embedding, table.scales, 0);
  const ValueId rows = builder.apply(kDequantize, {codes, builder.scalar(DType::kU8, 1 << (kBits - 1)), scales});
  return stored_as(builder, rows, embedding.type.dtype);
}

// A code's word and its shift are each the sum of a part for its channel and a part for its depth.
ValueId rows_of_packed_codes(Builder& builder, const Node& gather, const ConstantPtr& packed) {
  const Shape& shape = gather.type.shape;
  const ValueId ids = gather.operands[1];
  const ValueId strip_channels = builder.scalar(builder.dtype(ids), kStripChannels);
  const ValueId channel = builder.apply(kRem, {ids, strip_channels});
  const auto join_parts = [&](Function function, DType dtype, const auto& part) {
    const ValueId by_channel =
        vector_of(builder, dtype, kStripChannels, [&](int i) { return part(place_of_code(kBits, i, 0)); });
    const ValueId by_depth = vector_of(builder, dtype, shape[1].value(),
                                       [&](int k) { return part(place_of_code(kBits, 0, k % kChunkDepth)); });
    return builder.apply(function, {builder.take(by_channel, channel, 0), by_depth});
  };
  const ValueId word = join_parts(kAdd, DType::kI32, [](CodePlace place) { return place.word; });
  const ValueId unit = join_parts(kMul, DType::kU32, [](CodePlace place) { return 1 << place.shift; });
  const Index chunk{floor_div(identity_index(shape)[1], kChunkDepth), 0, 0};
  const ValueId words = builder.gather(builder.constant(packed), shape, chunk, {1, 2},
                                       {builder.apply(kDiv, {ids, strip_channels}), word}, NegativeIndex::kError);
  return builder.cast(builder.apply(kDiv, {words, unit}), DType::kU8);
}

}  // namespace braze
