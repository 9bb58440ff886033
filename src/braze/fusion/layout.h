// The first step of fusion: how stored values lie in memory, and the copies that can't be avoided.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "braze/fusion/region.h"

namespace braze {

// A graph in which each operand of a matmul or of attention is a strided view of something that can be stored, and each
// output is, in memory order, a computed value of its own. A cast to the same type is a copy made to that end.
struct LaidOutGraph {
  Graph graph;
  // Values are row-major, but for these, whose axes are stored in the given order. It lets attention write its heads
  // where the next matmul reads them.
  std::map<ValueId, std::vector<int>> axis_orders;

  Dim offset_of(const Element& element) const;
  // Whether `value` is all of its base, in memory order.
  bool is_contiguous(ValueId value) const;
  // `value` as a batch of matrices, if it is strided. Its buffer is left unset.
  std::optional<Matrix> as_matrix(ValueId value) const;
};

LaidOutGraph lay_out(const Graph& graph);

// [batch..., rows, columns] as [batch, rows, columns], and the element that the latter's indices stand for.
Shape batched_shape(const Shape& shape);
Index batched_index(const Shape& shape);

}  // namespace braze
