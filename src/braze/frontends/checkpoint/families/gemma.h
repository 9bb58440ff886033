// The defaults that every Gemma has.
#pragma once

#include <string_view>

namespace braze::checkpoint {

constexpr std::string_view kGemmaKeys = R"({
  "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
  "num_key_value_heads": 4, "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "attention_bias": false,
  "max_position_embeddings": 131072, "sliding_window": 4096, "final_logit_softcapping": null,
  "tie_word_embeddings": true, "bos_token_id": 2
})";

}  // namespace braze::checkpoint
