// The .braze file: a Plan, its kernels and its weights. docs/artifact.md has the format.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "braze/plan/plan.h"
#include "braze/support/file.h"
#include "braze/support/progress.h"
#include "braze/support/tensor.h"

namespace braze {

// Writes into `file`, and commits it. `load_weight` is called once for each of the plan's weights, from up to
// `threads` threads, and each result is dropped once written. Returns the file's size.
int64_t write_artifact(AtomicFile& file, const Plan& plan, const std::function<Tensor(int)>& load_weight, int threads,
                       const Reporter& reporter);

}  // namespace braze
