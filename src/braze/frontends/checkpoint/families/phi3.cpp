// Phi-3 and Phi-4: fused projections, partial rotation and LongRoPE.
#include "braze/frontends/checkpoint/family.h"

namespace braze::checkpoint {
namespace {

Body phi3(Transformer& model) {
  const Config& config = model.config();
  const Heads heads = model.heads();
  const RopeId rope =
      model.add_rope(read_rope(config, heads.size, {.may_be_partial = true, .has_older_longrope_names = true}));
  const std::vector<int64_t> windows = model.windows(model.window(), [](int) { return true; });
  const Activation activation = model.activation("hidden_act");

  const auto attention = [&](const Layer& layer, ValueId h) {
    const Path path = layer / "self_attn";
    const ValueId all = model.linear(path / "qkv_proj", h, (heads.queries + 2 * heads.keys) * heads.size);
    const auto part = [&](int64_t first, int64_t count) {
      return model.split_heads(model.columns(all, first * heads.size, count * heads.size), heads.size);
    };
    const ValueId q = part(0, heads.queries);
    const ValueId k = part(heads.queries, heads.keys);
    const ValueId v = part(heads.queries + heads.keys, heads.keys);
    return model.linear(path / "o_proj", model.attend(path, q, k, v, {heads, rope, windows[layer.index]}),
                        model.width());
  };
  const auto mlp = [&](const Layer& layer, ValueId h) {
    const ValueId both = model.linear(layer / "mlp.gate_up_proj", h, 2 * config.width("intermediate_size"));
    return model.linear(layer / "mlp.down_proj", model.gated(layer / "mlp", both, activation), model.width());
  };
  return {model.final_rms_norm("model.norm", pre_norm_layers(model, model.embed(), attention, mlp))};
}

}  // namespace

const Family kPhi3{"phi3", "Phi3", R"({
  "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
  "max_position_embeddings": 4096, "original_max_position_embeddings": 4096
})",
                   phi3};

}  // namespace braze::checkpoint
