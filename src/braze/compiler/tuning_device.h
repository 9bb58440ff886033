// Finds the processor that kernels are chosen for: this machine's, or one whose timings the cache has.
#pragma once

#include <string>

#include "braze/support/progress.h"
#include "braze/tuner/tuner.h"

namespace braze {

// The GPU that `name` is all or part of the name of. `target` may be null. Fails, listing those known, unless there is
// just one.
Processor gpu_named(const std::string& name, const Target* target, const Cache& cache);

// `gpu` is from gpu_named, if the user named one.
TuningDevice find_tuning_device(const Target& target, const std::optional<Processor>& gpu, const Cache& cache,
                                const Reporter& reporter);

}  // namespace braze
