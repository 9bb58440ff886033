// The entry point that turns a language model's logits into tokens on the device.
#pragma once

#include "braze/plan/plan.h"
#include "braze/support/target.h"
#include "braze/tuner/kernel_builder.h"

namespace braze {

// Appends it and its kernel, built, to a plan that has its language_model and all its other kernels.
void add_sampler(Plan& plan, const Target& target, KernelBuilder& builder);

}  // namespace braze
