// A model's inputs and outputs as .npy files.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "braze/cli/commands.h"
#include "braze/plan/plan.h"
#include "braze/support/output_guard.h"
#include "braze/support/tensor.h"

namespace braze::cli {

// One that knows all that a command reads.
OutputGuard guard_inputs(const std::string& artifact, std::span<const Port> ports, std::span<const InputFile> files);

// In the ports' order and types.
std::vector<Tensor> read_inputs(std::span<const Port> ports, std::span<const InputFile> files);

// A file name for each port. A model's names are untrusted, so only plain characters are kept; and no two are alike,
// even where the file system ignores case.
std::vector<std::string> output_file_names(std::span<const Port> ports);

}  // namespace braze::cli
