// A language model's entry points on each side of `forward`, which are a kernel each: `feed` and `sample`.
#pragma once

#include "braze/plan/plan.h"
#include "braze/support/target.h"
#include "braze/tuner/kernel_builder.h"

namespace braze {

// Appends them and their kernels, built, to a plan that has its language_model and all its other kernels.
void add_step_entries(Plan& plan, const Target& target, KernelBuilder& builder);
// Its kernels take longer to build than any other, so they should start first.
void start_sampler_builds(const Plan& plan, const Target& target, KernelBuilder& builder);

}  // namespace braze
