// --quantize: matmuls' float weights become quantized ones.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braze/graph/graph.h"
#include "braze/passes/quantize_matrix.h"
#include "braze/passes/quantize_report.h"
#include "braze/support/progress.h"

namespace braze {

struct QuantizableMatmul {
  ValueId matmul = 0;
  FloatMatrix matrix;
  DType activations = DType::kF32;
  bool is_table = false;  // an embedding too, which can be had in kInt8Mode alone
};

// A node, and which of its operands.
using OperandSlot = std::pair<ValueId, size_t>;

struct Calibration {
  std::map<ValueId, QuantizedMatrix> weights;  // by matmul. One that isn't here keeps its floats
  std::map<OperandSlot, Tensor> vectors;       // each takes the place of the gain or the bias that is read there
};
using Calibrator = std::function<Calibration(const Graph&, std::span<const QuantizableMatmul>)>;

// A pass with a memory: graphs that share a Constant share its quantized form, which is computed and reported once.
class Quantizer {
 public:
  Quantizer(const QuantizeMode& mode, int threads, Reporter reporter = {})
      : mode_(mode), threads_(threads), reporter_(std::move(reporter)) {}

  // Matmuls that come from a node that `matches` keep their weights. The report gives `reason`.
  void leave(std::function<bool(const SourceNode&)> matches, std::string reason);
  // In place of rounding to nearest.
  void calibrate_with(Calibrator calibrator) { calibrator_ = std::move(calibrator); }
  bool calibrates() const { return static_cast<bool>(calibrator_); }
  // Asks for multiply_in_fp8, later on.
  void round_activations() { rounds_activations_ = true; }
  bool rounds_activations() const { return rounds_activations_; }
  // A language model's too, unless another reader keeps its floats.
  void take_embedding_tables() { takes_tables_ = true; }

  // `precision` is the type that the activations will be given, if not their own. It comes before they are, so that
  // weights are rounded only once. Needs folded constants and merged common nodes.
  Graph run(const Graph& graph, std::optional<DType> precision);

  const QuantizeReport& report() const { return report_; }

 private:
  struct Exception {
    std::function<bool(const SourceNode&)> matches;
    std::string reason;
  };

  // For each matmul of floats and each embedding, why it is left alone. Empty if it isn't.
  std::map<ValueId, std::string> reasons_to_leave(const Graph& graph, std::optional<DType> precision) const;
  Calibration rounded_to_nearest(std::span<const QuantizableMatmul> matmuls);
  const QuantizedMatrix& nearest(const FloatMatrix& matrix, const QuantizeMode& mode, DType activations);
  void add_to_report(const QuantizedMatrix& weight, const std::string& node);

  QuantizeMode mode_;
  int threads_;
  Reporter reporter_;
  std::vector<Exception> exceptions_;
  Calibrator calibrator_;
  bool takes_tables_ = false;
  bool rounds_activations_ = false;
  std::map<std::pair<FloatMatrix, DType>, QuantizedMatrix> results_;
  std::vector<ConstantPtr> reported_;  // by their codes
  QuantizeReport report_;
};

}  // namespace braze
