// Mistral, and Mixtral, which has experts for its MLPs.
#include "braze/frontends/checkpoint/family.h"
#include "braze/frontends/checkpoint/layers/experts.h"

namespace braze::checkpoint {
namespace {

Body with_mlp(Transformer& model, const Block& mlp) {
  const Heads heads = model.heads();
  const RopeId rope = model.add_rope(read_rope(model.config(), heads.size));
  const std::vector<int64_t> windows = model.windows(model.window(), [](int) { return true; });
  const auto attention = [&](const Layer& layer, ValueId h) {
    return model.self_attention(layer / "self_attn", h, {heads, rope, windows[layer.index]});
  };
  return {model.final_rms_norm("model.norm", pre_norm_layers(model, model.embed(), attention, mlp))};
}

Body mistral(Transformer& model) {
  const Mlp mlp{model.config().width("intermediate_size"), model.activation("hidden_act")};
  return with_mlp(model, [&](const Layer& layer, ValueId h) { return model.gated_mlp(layer / "mlp", h, mlp); });
}

Body mixtral(Transformer& model) {
  Experts experts = gated_experts(model, "num_local_experts", "num_experts_per_tok", "intermediate_size",
                                  model.activation("hidden_act"));
  experts.names = {"w1", "w3", "w2"};
  return with_mlp(model, [&](const Layer& layer, ValueId h) {
    const Path block = layer / (model.weights().has((layer / "mlp.gate.weight").text) ? "mlp" : "block_sparse_moe");
    const Routing routing = route(model, model.gate(block / "gate", h, experts.count), experts.choices, true);
    return mix_experts(model, block / "experts", h, routing, experts);
  });
}

}  // namespace

const Family kMistral{"mistral", "Mistral", R"({
  "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096
})",
                      mistral};

const Family kMixtral{"mixtral", "Mixtral", R"({
  "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
  "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2, "aliases": {"num_local_experts": "num_experts"}
})",
                      mixtral};

}  // namespace braze::checkpoint
