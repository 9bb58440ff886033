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
  // For a language model: what `--entry` and `--dim` call it, which is not always the entry point's name.
  std::string name;
  SymbolValues dims;
  // With a KV cache: the sequences that the inputs name, the tokens that each adds and holds already, and their pages.
  int64_t sequences = 0;
  int64_t new_tokens = 0;
  int64_t cached = 0;
  int64_t pages = 0;
};

// Made-up inputs for a part of a language model: "prefill", "decode" or "sample", or in format 1 also "head". Fails if
// they would pass its context.
TimedInputs language_inputs(const Plan& plan, std::string_view name, const SymbolValues& dims, int64_t cached);

}  // namespace braze
