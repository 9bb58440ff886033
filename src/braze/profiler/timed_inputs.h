// What a benchmark or a profile runs.
#pragma once

#include <cstdint>
#include <vector>

#include "braze/plan/plan.h"
#include "braze/support/tensor.h"

namespace braze {

struct TimedInputs {
  const EntryPoint* entry = nullptr;
  std::vector<Tensor> inputs;  // in its order, on the host
  // For an entry point with a KV cache: the sequences that the inputs name, and the tokens that each holds already.
  int64_t sequences = 0;
  int64_t cached = 0;
};

// Made-up inputs for one of a language model's entry points. Fails if they would pass its context.
TimedInputs language_inputs(const Plan& plan, const EntryPoint& entry, const SymbolValues& symbols, int64_t cached);

}  // namespace braze
