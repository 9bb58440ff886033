// What `braze bench` shares with `braze profile`.
#pragma once

#include "braze/cli/commands.h"
#include "braze/profiler/timed_inputs.h"
#include "braze/runtime/model.h"

namespace braze::cli {

// The command's files, or else made-up inputs of its dimensions. Those it leaves out are the first bucket's.
TimedInputs choose_inputs(const Model& model, const BenchCommand& command);

}  // namespace braze::cli
