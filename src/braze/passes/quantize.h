// --quantize: matmuls' float weights become quantized ones.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/graph/graph.h"
#include "braze/passes/quantize_matrix.h"
#include "braze/passes/quantize_report.h"
#include "braze/support/progress.h"

namespace braze {

// A pass with a memory: graphs that share a Constant share its quantized form, which is computed and reported once.
class Quantizer {
 public:
  Quantizer(const QuantizeMode& mode, int threads, Reporter reporter = {})
      : mode_(mode), threads_(threads), reporter_(std::move(reporter)) {}

  // Matmuls that come from a node that `matches` keep their weights. The report gives `reason`.
  void leave(std::function<bool(const SourceNode&)> matches, std::string reason);

  // `precision` is the type that the activations will be given, if not their own. It comes before they are, so that
  // weights are rounded only once. Needs folded constants and merged common nodes.
  Graph run(const Graph& graph, std::optional<DType> precision);

  const QuantizeReport& report() const { return report_; }

 private:
  struct Exception {
    std::function<bool(const SourceNode&)> matches;
    std::string reason;
  };

  // For each matmul of floats, why it is left alone. Empty if it isn't.
  std::map<ValueId, std::string> reasons_to_leave(const Graph& graph, std::optional<DType> precision) const;
  const QuantizedMatrix& quantized(const FloatMatrix& matrix, DType activations, const std::string& node);

  QuantizeMode mode_;
  int threads_;
  Reporter reporter_;
  std::vector<Exception> exceptions_;
  std::map<std::pair<FloatMatrix, DType>, QuantizedMatrix> results_;
  QuantizeReport report_;
};

}  // namespace braze
