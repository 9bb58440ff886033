// BERT's stack, which several families have under names of their own.
#pragma once

#include "braze/frontends/checkpoint/layers/transformer.h"

namespace braze::checkpoint {

// Within a layer.
struct EncoderNames {
  const char* query;
  const char* key;
  const char* value;
  const char* output;
  const char* attention_norm;
  const char* up;
  const char* down;
  const char* mlp_norm;
};

// The tokens' rows with those of their positions, before any norm. With `padding`, positions count from after that id's
// row, and pass over that id, as RoBERTa's do.
ValueId embed_with_positions(Transformer& model, const Path& path, std::optional<int64_t> padding);

// x = norm(x + attention(x)), and then x = norm(x + mlp(x)), in each layer.
ValueId post_norm_layers(Transformer& model, ValueId x, const EncoderNames& names,
                         std::optional<ValueId> score_bias = {});

// last(activation(first(the first token)))
ValueId classify_first_token(Transformer& model, ValueId hidden, const Path& first, Activation activation,
                             const Path& last, int64_t labels);

}  // namespace braze::checkpoint
