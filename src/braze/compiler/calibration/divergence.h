// How far a language model's next tokens are from those of its float model.
#pragma once

#include "braze/compiler/calibration/staged_run.h"
#include "braze/compiler/calibration/text.h"

namespace braze {

constexpr int64_t kMeasuredTokens = 1020;

// Of two f32[rows, vocabulary] of logits.
Divergence divergence_between(const Tensor& reference, const Tensor& logits, int threads);

// An imported graph, run a layer at a time on a text.
class FloatModel {
 public:
  // With no `precision`, in the model's own types.
  FloatModel(const Graph& imported, std::optional<DType> precision, std::vector<Batch> steps, LocalDevice& device);

  // f32[tokens, vocabulary]. `on_layer` sees each layer's output, [tokens, width], on the way.
  Tensor logits(const Reporter& reporter, const std::function<void(const std::string&, const Tensor&)>& on_layer = {});

 private:
  Graph graph_;
  std::vector<Batch> steps_;
  StagedRun run_;
};

// f32[tokens, vocabulary], for each sequence in turn.
Tensor logits_of(const Model& model, const Text& text, const Reporter& reporter);

Divergence divergence_of(const Model& model, const Graph& imported, std::optional<DType> precision, const Text& text,
                         LocalDevice& device, const Reporter& reporter);

// About how long it takes to sample kMeasuredTokens, and to measure on them.
double measuring_seconds(const Graph& imported, const LocalDevice& device);

}  // namespace braze
