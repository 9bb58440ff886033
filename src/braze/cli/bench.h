// What `braze bench` shares with `braze profile`.
#pragma once

#include <vector>

#include "braze/cli/commands.h"
#include "braze/plan/plan.h"
#include "braze/support/tensor.h"

namespace braze::cli {

// The command's files, or else made-up inputs of its dimensions. Those it leaves out are the first bucket's.
std::vector<Tensor> choose_inputs(const EntryPoint& entry, const BenchCommand& command);

}  // namespace braze::cli
