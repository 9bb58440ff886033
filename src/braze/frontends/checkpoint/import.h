// A Hugging Face checkpoint folder as a Module. Nothing in the folder is ever executed.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/graph/module.h"
#include "braze/support/progress.h"

namespace braze {

struct CheckpointOptions {
  int64_t max_context = 0;  // 0: 4,096 or the model's limit, if that is less
  int64_t max_sequences = 1;
  std::optional<DType> precision;  // the type that the activations will be given, if not their own
  std::function<void(const std::string& path)> on_file;  // hears of each file that is read. It may be empty
  Reporter reporter;
};

// The name of the source node that makes the logits.
constexpr const char* kHeadNode = "lm_head";

// The entry points, in this order. `places` is as CachedAttentionOp has it. `hidden` comes before the last norm, and
// has the type `precision`, or else the checkpoint's.
//
//   prefill   ids i32[tokens], places i32[1, 2]     ->  hidden [tokens, width]        tokens: 1 to a chunk
//   decode    ids i32[batch], places i32[batch, 2]  ->  logits f32[batch, vocabulary] batch: 1 to max_sequences
//   head      hidden [rows, width]                  ->  logits f32[rows, vocabulary]  rows: 1 to 256
struct Checkpoint {
  Module module;
  std::string architecture;
  int64_t vocabulary = 0;
  int64_t max_context = 0;
  std::vector<int64_t> stop_ids;
  std::map<std::string, std::string> files;  // the tokenizer's and generation_config.json, by name
};

Checkpoint import_checkpoint(const std::string& folder, const CheckpointOptions& options);

// One line for each thing in it that is unsupported.
std::vector<std::string> check_checkpoint(const std::string& folder);

}  // namespace braze
