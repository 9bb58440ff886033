// Quantizes a graph's weights on samples, site by site. Each is rounded on the outputs of those already quantized, and
// towards those of the float model. docs/internals/calibration.md has the method.
#pragma once

#include "braze/compiler/calibration/local_device.h"
#include "braze/passes/quantize.h"

namespace braze {

struct CalibrationTask {
  const Graph& graph;
  std::span<const QuantizableMatmul> matmuls;
  const QuantizeMode& mode;
  bool ends_in_head = false;  // of a language model, which gets the bits that the KL divergence allows

  // For a model that writes its own text.
  int64_t tokens_wanted() const;
  // That a batch gives the first matmul.
  int64_t rows_of(const Batch& batch) const;
  // About how long it takes on so many rows.
  double seconds(const LocalDevice& device, int64_t rows, bool samples_text) const;
};

Calibration calibrate(const CalibrationTask& task, std::span<const Batch> batches, LocalDevice& device,
                      const Reporter& reporter);

}  // namespace braze
