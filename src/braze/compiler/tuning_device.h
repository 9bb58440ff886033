// Finds the processor that kernels are chosen for: this machine's, or one whose timings the cache has.
#pragma once

#include <string>

#include "braze/support/progress.h"
#include "braze/tuner/tuner.h"

namespace braze {

// The GPU that `name` is all or part of the name of. `target` may be null. Fails, listing those known, unless there is
// just one. This machine's GPU `ordinal` is known too.
Processor gpu_named(const std::string& name, const Target* target, int ordinal, const Cache& cache);

// `gpu` is from gpu_named, and `ordinal` is --device, if the user gave them.
TuningDevice find_tuning_device(const Target& target, const std::optional<Processor>& gpu, std::optional<int> ordinal,
                                const Cache& cache, const Reporter& reporter);

}  // namespace braze
