#include "braze/passes/gates.h"

#include <algorithm>
#include <map>

namespace braze {

bool is_gated_pair(const Graph& graph, const std::vector<std::vector<ValueId>>& users, ValueId value, Dim rows,
                   Dim width) {
  constexpr int kMaxSteps = 32;
  constexpr int kFront = 1;
  constexpr int kBack = 2;
  std::map<ValueId, int> pending;  // values whose readers are still to be seen, with the halves that they depend on

  // The halves that `reader` gets through `operand`, or 0 if it reads them anywhere but at its own position.
  const auto halves_read = [&](const Node& reader, ValueId operand, int halves) {
    const Shape& shape = reader.type.shape;
    if (!reader.is<ElementwiseOp>() || product(shape) != rows * width) return 0;
    if (base_of(graph, operand) != value) return is_reshape(graph, operand) ? halves : 0;
    const Index index = identity_index(shape);
    const Dim front = linearize(delinearize(linearize(index, shape), Shape{rows, width}), Shape{rows, 2 * width});
    const Dim offset = linearize(through_views(graph, {operand, index}).index, graph[value].type.shape);
    return offset == front ? kFront : offset == front + width ? kBack : 0;
  };
  const auto follow_readers = [&](ValueId source, int halves) {
    for (std::vector<ValueId> forms{source}; !forms.empty();) {
      const ValueId form = forms.back();
      forms.pop_back();
      if (std::ranges::count(graph.outputs, form, &GraphPort::value) > 0) return false;
      for (const ValueId user : users[form]) {
        if (graph[user].is<ViewOp>()) {
          forms.push_back(user);
          continue;
        }
        const int read = halves_read(graph[user], form, halves);
        if (read == 0) return false;
        pending[user] |= read;
      }
    }
    return true;
  };

  if (!follow_readers(value, 0)) return false;
  for (int step = 0; step < kMaxSteps && !pending.empty(); ++step) {
    const auto [next, halves] = *pending.begin();
    pending.erase(next);
    if (pending.empty()) return halves == (kFront | kBack);
    if (!follow_readers(next, halves)) return false;
  }
  return false;
}

}  // namespace braze
