// From an encoder's tokens, [tokens, width], to a vector for each text, [sequences, width].
#pragma once

#include "braze/frontends/checkpoint/layers/transformer.h"

namespace braze::checkpoint {

// As sentence-transformers has them.
enum class Pooling : uint8_t { kFirst, kMax, kMean, kMeanBySqrtLength, kWeightedMean, kLast };

ValueId pool(Transformer& model, ValueId hidden, Pooling pooling);

// The last token that isn't `padding`, or the first if all are.
ValueId last_token(Transformer& model, ValueId hidden, std::optional<int64_t> padding);

}  // namespace braze::checkpoint
