// The steps that a checkpoint's kernels are chosen for.
#pragma once

#include <span>
#include <vector>

#include "braze/plan/plan.h"

namespace braze {

// The symbols of `forward` for a usual step of so many tokens: one that decodes if they are few, else a few prompts.
SymbolValues typical_step(const EntryPoint& forward, int64_t tokens);

// The same for each --opt-shape: batch=N is a step that decodes, and tokens=N one prompt's chunk.
std::vector<SymbolValues> preferred_steps(const EntryPoint& forward, std::span<const SymbolValues> opt_shapes);

// The same two for an encoder's batch. Its --opt-shape is tokens=N.
SymbolValues typical_batch(const EntryPoint& encode, int64_t tokens);
std::vector<SymbolValues> preferred_batches(const EntryPoint& encode, std::span<const SymbolValues> opt_shapes);

// A step of one token has just one sequence, so its bucket does without the launches that are only for prompts.
void drop_idle_launches(EntryPoint& forward);

}  // namespace braze
