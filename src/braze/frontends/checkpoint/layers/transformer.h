// A stack of layers over a ragged batch of tokens. A language model keeps its keys and values in pages, and an encoder
// keeps none. import.h has the ports of each.
#pragma once

#include "braze/frontends/checkpoint/import.h"
#include "braze/frontends/checkpoint/layers/layers.h"
#include "braze/frontends/checkpoint/rope.h"

namespace braze::checkpoint {

struct Layer : Path {
  int index = 0;
};

struct Heads {
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t size = 0;
};

// From Transformer::add_rope.
enum class RopeId : uint8_t { kNone = UINT8_MAX };

// Where q and k are normalized, before RoPE.
enum class QkNorms : uint8_t { kNone, kEachHead, kAllHeads };

struct Attention {
  Heads heads;
  RopeId rope = RopeId::kNone;
  int64_t window = 0;  // the tokens that a query sees on each side that it looks to, with itself. 0: all
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  QkNorms norms = QkNorms::kNone;
  std::optional<double> scale;  // by default 1 / sqrt(head size)
  std::optional<double> soft_cap;
  bool has_sinks = false;
  bool is_causal = true;
  std::optional<ValueId> score_bias;  // [heads, tokens, tokens], by a key's position in its own sequence
};

// A family first reads its settings, which may limit the context, and then calls `embed`.
class Transformer : public Layers {
 public:
  Transformer(Graph& graph, const Config& config, std::function<Weights()> open, Task task, Naming naming);

  Task task() const { return task_; }
  int64_t vocabulary() const { return config().width("vocab_size"); }
  int64_t width() const { return config().width("hidden_size"); }
  Heads heads() const;
  std::vector<Layer> layers() const;
  // For each layer, whether layer_types gives it this type in place of full_attention. Without that key, `usual` says.
  std::vector<bool> layers_of_type(std::string_view type, const std::function<bool(int)>& usual) const;
  // For each layer, `window` if it is one of sliding_attention, and otherwise 0.
  std::vector<int64_t> windows(int64_t window, const std::function<bool(int)>& usual) const;
  // sliding_window, or 0.
  int64_t window() const { return config().nullable("sliding_window").integer(1, INT64_MAX, 0); }
  // For a family that has none, once it has its RoPE.
  void refuse_windows() const;

  RopeId add_rope(Rope rope);
  void limit_context(int64_t tokens) { context_limit_ = std::min(context_limit_, tokens); }
  int64_t context_limit() const { return context_limit_; }
  std::optional<int64_t> short_context() const { return short_context_; }
  // Of the paged layers so far.
  std::optional<int64_t> widest_window() const { return widest_window_; }
  void set_page_tokens(int64_t tokens) { page_tokens_ = tokens; }

  // Starts the graph, with each token's row of the table.
  ValueId embed(const Path& path = "model.embed_tokens");
  // Rows of another table. `kind` is kEmbeddingKind if they are by the ids.
  ValueId look_up(const Path& path, ValueId indices, int64_t rows, int64_t width, std::string_view kind = "Table");

  // These are each [tokens], and need `embed`. Only an encoder has token types.
  Dim tokens() const { return tokens_; }
  ValueId ids() const { return ids_; }
  ValueId positions() const { return positions_; }
  ValueId token_types() const { return token_types_; }
  // An encoder's i32[sequences, longest]: the tokens that each sequence is pooled over, and then -1.
  ValueId pooled() const { return wanted_; }

  ValueId residual(const Layer& layer, ValueId x, ValueId update);

  // [tokens, heads, size], from [tokens, heads * size].
  ValueId split_heads(ValueId x, int64_t size) { return builder().reshape(x, {tokens_, width_of(x) / size, size}); }
  ValueId rotate(ValueId heads, RopeId rope);
  // Of split heads, which it rotates. The result is [tokens, heads * size].
  ValueId attend(const Path& path, ValueId q, ValueId k, ValueId v, const Attention& attention);
  // With q_proj, k_proj, v_proj and o_proj.
  ValueId self_attention(const Path& path, ValueId x, const Attention& attention);
  // See DeltaRuleOp. The result is [tokens, heads, size].
  ValueId delta_rule(std::vector<ValueId> operands, const Heads& keys, const Heads& values);

  // The rows that are wanted, and their last norm.
  ValueId final_rms_norm(const Path& path, ValueId x);
  ValueId final_layer_norm(const Path& path, ValueId x, bool has_bias = true);
  // f32, of a language model.
  ValueId logits(ValueId hidden);

  void tie_embeddings(bool ties) { ties_embeddings_ = ties; }

 private:
  struct Waves {
    Rope rope;
    ValueId cos = 0;  // f32 [tokens, 1, rotated elements]
    ValueId sin = 0;  // the same, negated in its first half
  };

  void add_inputs();
  void add_waves(Waves& waves);
  ValueId window_table(int64_t window);
  void read_table_and_head(const Path& path);
  ValueId wanted_rows(const Path& path, std::string_view kind, ValueId x);

  Task task_;
  Naming naming_;
  bool ties_embeddings_ = false;
  int64_t context_limit_ = kMostContext;
  std::optional<int64_t> short_context_;
  std::optional<int64_t> widest_window_;
  int64_t page_tokens_ = kPageTokens;
  std::vector<Waves> ropes_;
  ConstantPtr table_;
  std::optional<Matrix> head_;
  int caches_ = 0;

  Dim tokens_, pages_;
  ValueId ids_ = 0, positions_ = 0, token_types_ = 0, are_long_ = 0, window_table_ = 0;
  ValueId wanted_ = 0;            // `rows`, or `pooled`
  std::vector<ValueId> lengths_;  // cu_seqlens, and with pages also kv_lengths and block_table
};

// x += mixer(input_layernorm(x)), and then x += mlp(post_attention_layernorm(x)), in each layer.
using Block = std::function<ValueId(const Layer&, ValueId)>;
ValueId pre_norm_layers(Transformer& model, ValueId x, const Block& mixer, const Block& mlp);

}  // namespace braze::checkpoint
