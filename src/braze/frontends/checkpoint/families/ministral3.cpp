// Ministral 3: a Mistral whose queries grow with each original context that they are past.
#include "braze/frontends/checkpoint/family.h"

namespace braze::checkpoint {
namespace {

using enum Function;

Body ministral3(Transformer& model) {
  const Config& config = model.config();
  const Heads heads = model.heads();
  const RopeId rope = model.add_rope(read_rope(config, heads.size, {.other_keys = {"llama_4_scaling_beta"}}));
  const double rate = rope_parameters(config)["llama_4_scaling_beta"].non_negative();
  const int64_t context = rope_parameters(config)["original_max_position_embeddings"].integer(1, kMaxExtent);
  const std::vector<int64_t> windows = model.windows(model.window(), [](int) { return true; });
  const Mlp mlp{config.width("intermediate_size"), model.activation("hidden_act")};

  const ValueId x = model.embed();
  Builder& b = model.builder();
  model.enter("model.rotary_emb", "RotaryEmbedding");
  const ValueId contexts = b.apply(kDiv, {model.positions(), b.scalar(DType::kI32, static_cast<double>(context))});
  const ValueId growth = b.apply(kMul, {b.apply(kLog1p, {b.cast(contexts, DType::kF32)}), b.scalar(DType::kF32, rate)});
  const ValueId factor = b.reshape(b.apply(kAdd, {growth, b.scalar(DType::kF32, 1)}), {model.tokens(), 1, 1});

  const auto attention = [&](const Layer& layer, ValueId h) {
    const Path path = layer / "self_attn";
    const auto heads_of = [&](const char* name, int64_t count) {
      return model.split_heads(model.linear(path / name, h, count * heads.size), heads.size);
    };
    const ValueId q = heads_of("q_proj", heads.queries);
    const ValueId k = heads_of("k_proj", heads.keys);
    const ValueId v = heads_of("v_proj", heads.keys);
    model.enter(path, "Attention");
    const ValueId mixed = model.attend(path, model.multiply(q, factor), k, v, {heads, rope, windows[layer.index]});
    return model.linear(path / "o_proj", mixed, model.width());
  };
  const auto feed_forward = [&](const Layer& layer, ValueId h) { return model.gated_mlp(layer / "mlp", h, mlp); };
  return {model.final_rms_norm("model.norm", pre_norm_layers(model, x, attention, feed_forward))};
}

}  // namespace

const Family kMinistral3{"ministral3", "Ministral3", R"({
  "vocab_size": 131072, "intermediate_size": 14336, "num_hidden_layers": 34, "num_key_value_heads": 8, "head_dim": 128,
  "max_position_embeddings": 262144, "rms_norm_eps": 1e-5, "bos_token_id": 1,
  "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
                      "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}
})",
                         ministral3};

}  // namespace braze::checkpoint
