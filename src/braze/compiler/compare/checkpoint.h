// Finds the layer where a language model departs from its checkpoint. docs/debugging.md is the manual.
#pragma once

#include "braze/compiler/compare/compare.h"

namespace braze {

struct CheckpointComparison {
  struct Layer {
    std::string name;
    double error = 0;  // the RMS over tokens of the residual stream's relative error. NaN if it holds NaN or Inf
    double added = 0;  // what the layer adds to that, in quadrature
  };

  Divergence divergence;  // its KL is NaN if the logits hold NaN or Inf
  double tolerance = 0;   // the KL of logits that are close
  std::string basis;      // the artifact's coarsest type: "f16", "int4 weights"
  std::vector<Layer> layers;
  std::optional<NumericalFault::Kind> fault;  // kDeparture, kDrift or kNonFinite. None if they agree
  std::string faulty_layer;                   // kHeadNode if no layer is to blame. Empty if the artifact shows none

  std::string summary() const;
  std::string to_text() const;
  std::string to_json() const;
};

// Runs both on `text`, or with none, on text that the artifact samples. The options' tolerance is a KL divergence.
CheckpointComparison compare_checkpoint(const std::string& folder, const Model& artifact, std::vector<TokenIds> text,
                                        int device, const CompareOptions& options = {});

}  // namespace braze
