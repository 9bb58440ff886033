// A Hugging Face checkpoint folder as a Graph. Nothing in the folder is ever executed.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "braze/graph/graph.h"
#include "braze/support/progress.h"

namespace braze {

struct CheckpointOptions {
  std::function<void(const std::string& path)> on_file;  // hears of each file that is read. It may be empty
  Reporter reporter;
};

// The name of the source node that makes the logits.
constexpr const char* kHeadNode = "lm_head";

constexpr int64_t kMostStepTokens = 2048;
constexpr int64_t kPageTokens = 32;
constexpr int64_t kMostPages = 1 << 20;
constexpr int64_t kMostContext = kMostPages * kPageTokens / 2;

constexpr int64_t kMostEncodedTokens = 16384;  // in a batch, unless one text may have more

// A model whose pages have other than kPageTokens has this symbol, pinned.
constexpr const char* kPageTokensSymbol = "page_tokens";
int64_t page_tokens_of(std::span<const SymbolInfo> symbols);

enum class Task : uint8_t { kLanguageModel, kEmbedder, kClassifier };

// A language model's graph, the entry point `forward`, runs a step: a ragged batch of tokens, as PagedKeys has it.
//
//   ids, positions i32[tokens]; cu_seqlens i32[sequences + 1]; kv_lengths i32[sequences];
//   block_table i32[sequences, blocks]; rows i32[outputs], the tokens whose logits are wanted;
//   with a short context, are_long i32[tokens]: 1 in a sequence that is past it;
//   with a sliding window, window_table i32[sequences, blocks]: the block table of the layers that have one
//     ->  logits f32[outputs, vocabulary]
//
// An encoder's, the entry point `encode`, takes whole texts, as RaggedKeys has them.
//
//   ids, positions i32[tokens]; cu_seqlens i32[sequences + 1]; token_types i32[tokens];
//   pooled i32[sequences, longest], each text's tokens that count and then -1
//     ->  embeddings or logits f32[sequences, width]
struct Checkpoint {
  Graph graph;
  Task task = Task::kLanguageModel;
  std::string architecture;
  int64_t vocabulary = 0;
  int64_t context_limit = 0;  // the tokens that it was made for, or that an encoder's texts are cut to
  std::optional<int64_t> short_context;
  std::optional<int64_t> window;
  bool overflows_f16 = false;
  std::vector<int64_t> stop_ids;
  std::optional<int64_t> start_id;
  std::map<std::string, std::string> files;  // the tokenizer's, and settings for using it, by name
};

Checkpoint import_checkpoint(const std::string& folder, const CheckpointOptions& options);

// One line for each thing in it that is unsupported.
std::vector<std::string> check_checkpoint(const std::string& folder);

}  // namespace braze
