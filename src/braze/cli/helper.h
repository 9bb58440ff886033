// The Python programs beside this one. Python has the hub's client and the tokenizers.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace braze::cli {

// Becomes the program braze-SUBCOMMAND, given the whole command line.
[[noreturn]] void hand_over(std::span<const char* const> arguments);

// MODEL as a path: as it is, or if it is a hub id, the folder that it is downloaded to.
std::string model_path(const std::string& model);

// A text file as sequences of ids, by the tokenizer of a checkpoint.
std::vector<std::vector<int64_t>> tokenize_file(const std::string& checkpoint, const std::string& file);

}  // namespace braze::cli
