#include "braze/frontends/checkpoint/weights.h"

#include <algorithm>
#include <cstring>

#include "braze/frontends/checkpoint/import.h"
#include "braze/frontends/checkpoint/quantized_weights.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

constexpr std::string_view kBody = "model.";
const std::string kEmbedding = "model.embed_tokens";

// Older checkpoints hold RoPE's frequencies and tables, which transformers computes again too.
bool is_rope_buffer(std::string_view name) {
  return name.ends_with("rotary_emb.inv_freq") || name.ends_with("rotary_emb.original_inv_freq") ||
         name.ends_with("rotary_emb.cos_cached") || name.ends_with("rotary_emb.sin_cached");
}

bool is_all_zero(const Constant& constant) {
  const Tensor tensor = constant.load();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.double_at(i) != 0) return false;
  }
  return true;
}

bool are_equal(const Constant& a, const Constant& b) {
  if (a.dtype() != b.dtype() || a.extents() != b.extents()) return false;
  const Tensor left = a.load();
  const Tensor right = b.load();
  return std::memcmp(left.data(), right.data(), left.bytes().size()) == 0;
}

class WeightReader {
 public:
  WeightReader(TensorStore& store, const DecoderConfig& config, const std::optional<Quantization>& quantization)
      : store_(store), config_(config), quantization_(quantization) {}

  DecoderWeights read() {
    DecoderWeights weights;
    read_embedding_and_head(weights);
    for (size_t layer = 0; layer < config_.windows.size(); ++layer) {
      weights.layers.push_back(read_layer(fmt::format("model.layers.{}", layer)));
    }
    weights.final_norm = norm("model.norm", config_.width);
    return weights;
  }

  // The tensors that would have changed the result, had the model used them.
  std::vector<std::string> ignored() const {
    std::vector<std::string> names = unwanted_biases_;
    for (std::string& name : store_.left_over()) {
      if (!is_rope_buffer(name)) names.push_back(std::move(name));
    }
    return names;
  }

 private:
  // A module's name in the files. Those of a body that was saved without its head lack the body's own name.
  std::string stored(const std::string& path) const {
    const bool is_bare = path.starts_with(kBody) && store_.has("norm.weight") && !store_.has("model.norm.weight");
    return is_bare ? path.substr(kBody.size()) : path;
  }

  Norm norm(const std::string& path, int64_t width) {
    return {path, store_.take(stored(path) + ".weight", kFloats, {width})};
  }

  bool is_quantized(const std::string& path) const {
    const std::optional<std::string> codes = find_codes(store_, stored(path));
    if (codes && !quantization_) {
      fail("the tensor {} is quantized, but config.json has no quantization_config to say how. Download it again.",
           in_quotes(*codes));
    }
    return codes.has_value();
  }

  Linear linear(const std::string& path, int64_t channels, int64_t depth, bool has_bias) {
    Linear layer{.path = path};
    if (is_quantized(path) && quantization_) {
      layer.weight = read_quantized_weight(store_, *quantization_, stored(path), channels, depth);
    } else {
      layer.weight = store_.take(stored(path) + ".weight", kFloats, {channels, depth});
    }
    const std::string bias = stored(path) + ".bias";
    if (has_bias) {
      layer.bias = store_.take(bias, kFloats, {channels});
    } else if (store_.has(bias) && !is_all_zero(*store_.take(bias, kFloats, {channels}))) {
      unwanted_biases_.push_back(bias);  // AutoGPTQ gives every layer one, of zeros
    }
    return layer;
  }

  LayerWeights read_layer(const std::string& path) {
    const int64_t width = config_.width;
    const int64_t query_width = config_.heads * config_.head_size;
    const int64_t kv_width = config_.kv_heads * config_.head_size;
    LayerWeights layer{
        .path = path,
        .attention_norm = norm(path + ".input_layernorm", width),
        .query = linear(path + ".self_attn.q_proj", query_width, width, config_.has_qkv_bias),
        .key = linear(path + ".self_attn.k_proj", kv_width, width, config_.has_qkv_bias),
        .value = linear(path + ".self_attn.v_proj", kv_width, width, config_.has_qkv_bias),
        .output = linear(path + ".self_attn.o_proj", width, query_width, config_.has_output_bias),
        .mlp_norm = norm(path + ".post_attention_layernorm", width),
        .gate = linear(path + ".mlp.gate_proj", config_.mlp_width, width, config_.has_mlp_bias),
        .up = linear(path + ".mlp.up_proj", config_.mlp_width, width, config_.has_mlp_bias),
        .down = linear(path + ".mlp.down_proj", width, config_.mlp_width, config_.has_mlp_bias),
    };
    if (config_.has_qk_norms) {
      layer.query_norm = norm(path + ".self_attn.q_norm", config_.head_size);
      layer.key_norm = norm(path + ".self_attn.k_norm", config_.head_size);
    }
    return layer;
  }

  // A file may hold a tied matrix under either name, or both. If the two differ, each is used, as in transformers.
  void read_embedding_and_head(DecoderWeights& weights) {
    if (is_quantized(kEmbedding)) {
      unsupported("the embedding {} is quantized, which is not supported. Quantize only the linear layers.",
                  in_quotes(kEmbedding));
    }
    const std::string head = std::string(kHeadNode) + ".weight";
    const std::string embedding = stored(kEmbedding) + ".weight";
    const bool is_under_head = config_.ties_embeddings && !store_.has(embedding) && store_.has(head);
    const ConstantPtr table =
        store_.take(is_under_head ? head : embedding, kFloats, {config_.vocabulary, config_.width});
    weights.embedding = {kEmbedding, table};
    if (store_.has(head) || is_quantized(kHeadNode)) {
      weights.head = linear(kHeadNode, config_.vocabulary, config_.width, false);
      auto* matrix = std::get_if<ConstantPtr>(&weights.head.weight);
      if (config_.ties_embeddings && matrix != nullptr && are_equal(**matrix, *table)) *matrix = table;
    } else if (config_.ties_embeddings) {
      weights.head = {kHeadNode, table};
    } else {
      fail(
          "the checkpoint has no tensor {}, and config.json doesn't set tie_word_embeddings. If the model shares its "
          "embedding with its head, set that to true.",
          in_quotes(head));
    }
  }

  TensorStore& store_;
  const DecoderConfig& config_;
  const std::optional<Quantization>& quantization_;
  std::vector<std::string> unwanted_biases_;
};

}  // namespace

DType Linear::dtype() const {
  const auto* matrix = std::get_if<ConstantPtr>(&weight);
  return matrix != nullptr ? (*matrix)->dtype() : std::get<QuantizedWeight>(weight).dtype;
}

DecoderWeights read_weights(TensorStore& store, const DecoderConfig& config,
                            const std::optional<Quantization>& quantization, Refusals& refusals) {
  WeightReader reader(store, config, quantization);
  DecoderWeights weights = reader.read();
  if (const std::vector<std::string> ignored = reader.ignored(); !ignored.empty()) {
    const std::span shown(ignored.data(), std::min<size_t>(ignored.size(), 3));
    refusals.lines.push_back(fmt::format(
        "the {} that config.json describes has no use for {}{}. Check that the config is this model's, or remove what "
        "isn't needed.",
        config.architecture, join(shown, ", ", in_quotes),
        ignored.size() > shown.size() ? fmt::format(" and {} more tensors", ignored.size() - shown.size()) : ""));
  }
  return weights;
}

}  // namespace braze::checkpoint
