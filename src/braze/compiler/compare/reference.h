// The model as it was imported, run on the host a node at a time, with 16-bit floats widened to f32. No pass and no
// kernel has a part in it, so it shares no fault with an artifact.
#pragma once

#include <span>
#include <vector>

#include "braze/graph/graph.h"

namespace braze {

// What is remembered of a float value once its elements are gone.
struct Range {
  double lowest = 0;  // these two are finite
  double highest = 0;
  bool has_nan_or_inf = false;  // leaving out -inf, which masks hold
  bool has_minus_inf = false;

  double magnitude() const { return std::max(-lowest, highest); }
};

// A value is dropped after its last reader, unless it is held.
class Reference {
 public:
  // The graph's shapes must be static.
  Reference(const Graph& graph, std::span<const Tensor> inputs);

  // Only before the value is computed.
  void hold(ValueId value) { ++readers_left_[value]; }
  void release(ValueId value);

  // Of a held value. Computes all up to it.
  const Tensor& at(ValueId value);
  // Of every value. Computes what is left.
  const std::vector<Range>& ranges();

 private:
  void compute_through(ValueId last);

  const Graph& graph_;
  std::span<const Tensor> inputs_;
  std::vector<Tensor> values_;
  std::vector<int> readers_left_;
  std::vector<Range> ranges_;  // of those computed so far
};

}  // namespace braze
