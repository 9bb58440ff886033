// A transformer's settings, its ports, and its two ends. attention.cpp has the rest.
#include "braze/frontends/checkpoint/layers/transformer.h"

#include "braze/graph/composite.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze::checkpoint {

Transformer::Transformer(Graph& graph, const Config& config, std::function<Weights()> open, Task task, Naming naming)
    : Layers(graph, config, std::move(open)), task_(task), naming_(naming) {
  set_norms({config["rms_norm_eps"].non_negative()});
}

Heads Transformer::heads() const {
  Heads heads{config().count("num_attention_heads")};
  const Json keys = config().nullable("num_key_value_heads");
  heads.keys = keys.integer(1, kMaxCount, heads.queries);
  if (heads.queries % heads.keys != 0)
    keys.reject(fmt::format("a divisor of num_attention_heads, which is {}", heads.queries));
  heads.size = config()["head_dim"].integer(1, kMaxWidth / kMaxCount, width() / heads.queries);
  if (heads.size == 0) config()["hidden_size"].reject("at least num_attention_heads");
  return heads;
}

std::vector<Layer> Transformer::layers() const {
  std::vector<Layer> all;
  for (int index = 0; index < config().count("num_hidden_layers"); ++index) {
    all.push_back({fmt::format("{}{}.{}", naming_.body, naming_.layers, index), index});
  }
  return all;
}

std::vector<bool> Transformer::layers_of_type(std::string_view type, const std::function<bool(int)>& usual) const {
  const int64_t count = config().count("num_hidden_layers");
  const Json listed = config()["layer_types"];
  const std::vector<Json> types = listed.items();
  if (listed && std::ssize(types) != count) listed.reject(fmt::format("a list of {}, one for each layer", count));
  std::vector<bool> found(count);
  for (int index = 0; index < count; ++index) {
    found[index] = listed ? types[index].text() == type : usual(index);
    if (!listed || found[index] || types[index].text() == "full_attention") continue;
    config().refusals().add(types[index], fmt::format("The layer types are full_attention and {}.", type));
    break;
  }
  return found;
}

std::vector<int64_t> Transformer::windows(int64_t window, const std::function<bool(int)>& usual) const {
  std::vector<int64_t> sizes;
  for (const bool slides : layers_of_type("sliding_attention", usual)) {
    if (slides && window == 0 && config()["layer_types"]) {
      config()["layer_types"].items()[sizes.size()].reject(
          "full_attention, since sliding_window and use_sliding_window give this model no window");
    }
    sizes.push_back(slides ? window : 0);
  }
  return sizes;
}

// transformers ignores one in a prompt, and then applies it in the cache.
void Transformer::refuse_windows() const {
  const Json size = config()["sliding_window"];
  if (size.integer(0, INT64_MAX, context_limit_) < context_limit_ && config()["use_sliding_window"].boolean(true)) {
    config().refusals().add(size,
                            "This family has no window: remove it, or to have it honoured, make the model a Mistral.");
  }
  windows(0, [](int) { return false; });
}

RopeId Transformer::add_rope(Rope rope) {
  limit_context(rope.context_limit);
  if (!rope.long_frequencies.empty()) short_context_ = rope.short_context;
  ropes_.push_back({std::move(rope)});
  return static_cast<RopeId>(ropes_.size() - 1);
}

void Transformer::add_inputs() {
  const auto symbol = [&](std::string name, Bounds bounds, std::string max_reason) {
    return graph().symbols.emplace_back(SymbolInfo{std::move(name), bounds, "", std::move(max_reason)}).dim();
  };
  const auto integers = [&](std::string name, Shape shape, std::vector<std::string> axis_names) {
    return builder().input(std::move(name), {DType::kI32, std::move(shape)}, std::move(axis_names));
  };
  const bool is_paged = task_ == Task::kLanguageModel;
  const int64_t most_tokens = is_paged ? kMostStepTokens : std::max(kMostEncodedTokens, context_limit_);
  tokens_ = symbol("tokens", {1, most_tokens}, is_paged ? "a longer prompt is run in chunks" : "of one batch");
  const Dim sequences = symbol("sequences", {1, most_tokens}, "each has a token");
  graph().checks.push_back({ShapeCheck::Relation::kAtMost, sequences, tokens_, "each sequence has a token"});
  ids_ = integers("ids", {tokens_}, {"tokens"});
  positions_ = integers("positions", {tokens_}, {"tokens"});
  lengths_ = {integers("cu_seqlens", {sequences + 1}, {""})};
  if (!is_paged) {
    token_types_ = integers("token_types", {tokens_}, {"tokens"});
    const Dim longest = symbol("longest", {1, context_limit_}, "the model's context");
    wanted_ = integers("pooled", {sequences, longest}, {"sequences", "longest"});
    if (short_context_) unsupported("LongRoPE is supported only in a model that generates text.");
    return;
  }
  const Dim outputs = symbol("outputs", {0, kMostStepTokens}, "each is a token's");
  const Dim blocks =
      symbol("blocks", {1, std::max<int64_t>(ceil_divide(context_limit_, page_tokens_), 2)}, "the model's context");
  pages_ = symbol("pages", {1, kMostPages * kPageTokens / page_tokens_}, "of the KV cache");
  if (page_tokens_ != kPageTokens) symbol(kPageTokensSymbol, {page_tokens_, page_tokens_}, "");
  lengths_.push_back(integers("kv_lengths", {sequences}, {"sequences"}));
  lengths_.push_back(integers("block_table", {sequences, blocks}, {"sequences", "blocks"}));
  wanted_ = integers("rows", {outputs}, {"outputs"});
  if (short_context_) are_long_ = integers("are_long", {tokens_}, {"tokens"});
}

// A file may hold a tied matrix under either name, or both. If the two differ, each is used, as in transformers.
void Transformer::read_table_and_head(const Path& path) {
  if (weights().is_quantized(path.text)) {
    unsupported("the embedding {} is quantized, which is not supported. Quantize only the linear layers.",
                in_quotes(path.text));
  }
  const std::string head = std::string(kHeadNode) + ".weight";
  const std::string table = (path / "weight").text;
  const bool is_under_head = ties_embeddings_ && !weights().has(table) && weights().has(head);
  table_ = weights().floats(is_under_head ? head : table, {vocabulary(), width()});
  if (task_ != Task::kLanguageModel) return weights().ignore(kHeadNode);
  if (weights().has(head) || weights().is_quantized(kHeadNode)) {
    head_ = weights().matrix(kHeadNode, vocabulary(), width());
    weights().bias(kHeadNode, vocabulary(), false);
    auto* matrix = std::get_if<ConstantPtr>(&head_->stored);
    if (ties_embeddings_ && matrix != nullptr && are_equal(**matrix, *table_)) *matrix = table_;
  } else if (ties_embeddings_) {
    head_ = {table_};
  } else {
    fail(
        "the checkpoint has no tensor {}, and config.json doesn't set tie_word_embeddings. If the model shares its "
        "embedding with its head, set that to true.",
        in_quotes(head));
  }
}

ValueId Transformer::embed(const Path& path) {
  add_inputs();
  for (Waves& waves : ropes_) add_waves(waves);
  read_table_and_head(path);
  enter(path, kEmbeddingKind);
  return builder().take(constant(table_), ids_, 0, NegativeIndex::kError);
}

ValueId Transformer::look_up(const Path& path, ValueId indices, int64_t rows, int64_t width, std::string_view kind) {
  enter(path, kind);
  return builder().take(tensor(path / "weight", {rows, width}), indices, 0, NegativeIndex::kError);
}

ValueId Transformer::residual(const Layer& layer, ValueId x, ValueId update) {
  enter(layer, kLayerKind);
  return add(x, update);
}

ValueId Transformer::wanted_rows(const Path& path, std::string_view kind, ValueId x) {
  enter(path, kind);
  return task_ == Task::kLanguageModel ? builder().take(x, wanted_, 0, NegativeIndex::kError) : x;
}

ValueId Transformer::final_rms_norm(const Path& path, ValueId x) {
  return rms_norm(path, wanted_rows(path, "RMSNorm", x), std::nullopt, head_ ? head_->dtype() : dtype());
}

ValueId Transformer::final_layer_norm(const Path& path, ValueId x, bool has_bias) {
  return layer_norm(path, wanted_rows(path, "LayerNorm", x), has_bias, head_ ? head_->dtype() : dtype());
}

ValueId Transformer::logits(ValueId hidden) {
  return stored_as(builder(), project(kHeadNode, hidden, *head_, nullptr), DType::kF32);
}

ValueId pre_norm_layers(Transformer& model, ValueId x, const Block& mixer, const Block& mlp) {
  for (const Layer& layer : model.layers()) {
    x = model.residual(layer, x, mixer(layer, model.rms_norm(layer / "input_layernorm", x)));
    x = model.residual(layer, x, mlp(layer, model.rms_norm(layer / "post_attention_layernorm", x)));
  }
  return x;
}

}  // namespace braze::checkpoint
