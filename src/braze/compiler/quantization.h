// What a compile does for --quantize: it chooses how to calibrate, and measures what a language model has lost.
#pragma once

#include "braze/compiler/calibration/local_device.h"
#include "braze/compiler/model_import.h"
#include "braze/compiler/settings.h"
#include "braze/passes/quantize.h"

namespace braze {

class Quantization {
 public:
  // Fails on samples, or a --calibrate, that don't suit the model. All four must outlive it, but for the model's graph.
  Quantization(const ImportedModel& model, const CompileOptions& options, const Settings& settings, Cache& cache);
  Quantization(const Quantization&) = delete;
  Quantization& operator=(const Quantization&) = delete;

  // For the passes.
  Quantizer& quantizer() { return quantizer_; }
  // After them.
  QuantizeReport finish();
  // Given their result, and the artifact that was made of it. Nothing, unless a language model has lost something.
  std::optional<Divergence> measure(const Graph& quantized, const std::string& artifact);

 private:
  LocalDevice& device();
  Calibration calibrate_or_recall(const Graph& graph, std::span<const QuantizableMatmul> matmuls);
  std::vector<Batch> samples_for(const Graph& graph, int64_t tokens, const std::string& model_digest);

  const ImportedModel& model_;
  const CompileOptions& options_;
  const Settings& settings_;
  Cache& cache_;
  std::string calibration_;  // as the report has it
  Graph floats_;             // of a language model
  std::vector<Batch> inputs_;
  Quantizer quantizer_;
  std::optional<LocalDevice> device_;
};

}  // namespace braze
