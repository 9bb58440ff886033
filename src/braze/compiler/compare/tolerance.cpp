#include "braze/compiler/compare/tolerance.h"

#include <algorithm>

#include "braze/compiler/compare/matching.h"
#include "braze/support/packed_layout.h"

namespace braze {
namespace {

// For the 16-bit types, 20 roundings. Quantizing costs a layer about 1% in 8 bits and 10% in 4, and layers add up.
constexpr double kF32Error = 1e-4;
constexpr double kF16Error = 1e-2;
constexpr double kBF16Error = 8e-2;
constexpr double kInt8Error = 5e-2;
constexpr double kInt4Error = 0.4;

bool is_dequantized(const Graph& graph, ValueId value) {
  while (graph[value].is<ViewOp>() || graph[value].applies(Function::kCast)) value = graph[value].operands[0];
  return graph[value].is<DequantizeOp>() || graph[value].applies(Function::kDequantize);
}

// The bits to a code, if the buffer has the form of support/packed_layout.h. Else 0.
int packed_bits(const Buffer& buffer) {
  const auto& [dtype, shape] = buffer.type;
  if (buffer.space != Buffer::Space::kWeight || dtype != DType::kU32 || shape.size() != 3) return 0;
  return shape[2] == chunk_words(4) ? 4 : shape[2] == chunk_words(8) ? 8 : 0;
}

}  // namespace

Tolerance tolerance_for(const Graph& graph, const Bucket& bucket) {
  Tolerance tolerance{kF32Error, "f32"};
  const auto allow = [&](double error, std::string_view basis) {
    if (error <= tolerance.error) return;
    tolerance.error = error;
    tolerance.basis = basis;
  };
  const auto allow_type = [&](DType dtype) {
    if (is_half(dtype)) allow(dtype == DType::kF16 ? kF16Error : kBF16Error, name_of(dtype));
  };
  for (const Node& node : graph.nodes) allow_type(node.type.dtype);
  for (const Buffer& buffer : bucket.buffers) allow_type(buffer.type.dtype);

  // Those of the region's weight, which one launch may unpack for the next.
  int bits = 0;
  for (const Launch& launch : bucket.launches) {
    if (!launch.candidates.empty()) bits = 0;
    for (const int buffer : launch.reads) bits = std::max(bits, packed_bits(bucket.buffers[buffer]));
    if (bits == 0) continue;
    for (const Node& node : graph.nodes) {
      if (!node.is<MatMulOp>() || !is_computed_by(node, launch.nodes) || is_dequantized(graph, node.operands[1]))
        continue;
      tolerance.quantized_nodes.insert(node.origins.back());
      allow(bits == 4 ? kInt4Error : kInt8Error, fmt::format("int{} weights", bits));
    }
  }
  return tolerance;
}

}  // namespace braze
