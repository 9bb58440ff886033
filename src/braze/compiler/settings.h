// The user's options, checked and resolved.
#pragma once

#include "braze/compiler/compiler.h"
#include "braze/fusion/fusion.h"
#include "braze/passes/passes.h"
#include "braze/passes/quantize_matrix.h"
#include "braze/tuner/tuner.h"

namespace braze {

struct Settings {
  const Target& target;
  PrecisionOptions precision;
  Fusion fusion = Fusion::kAll;
  TuneOptions tuning;
  int jobs = 1;
  const QuantizeMode* quantize = nullptr;
  bool has_buckets = true;  // without them, a model that is run once builds few kernels
};

// Fails on a value that isn't one of the option's, and says which target `auto` has chosen.
Settings resolve(const CompileOptions& options, const Cache& cache);

}  // namespace braze
