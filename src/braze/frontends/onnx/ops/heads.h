// The steps of attention, which ONNX's operators and ONNX Runtime's share.
#pragma once

#include "braze/frontends/onnx/ops/common.h"

namespace braze::onnx {

// The axes of a tensor that is split into heads, and of the scores, whose last axis is the keys.
enum HeadAxis : uint8_t { kBatch, kHead, kToken, kFeature };

// From [batch, tokens, heads * features], unless it is split already.
ValueId split_heads(Builder& builder, ValueId x, Dim heads);
ValueId merge_heads(Builder& builder, ValueId x);
// Undoes what split_heads did to `original`.
ValueId merge_heads_like(Builder& builder, ValueId x, ValueId original);

// Each head of keys or values serves a run of query heads. With no scale, it is one over the root of the features.
ValueId scaled_scores(Builder& builder, ValueId queries, ValueId keys, std::optional<double> scale);
ValueId mix_values(Builder& builder, ValueId weights, ValueId values);

// A cap of 0 is none.
ValueId cap_scores(Builder& builder, ValueId scores, double cap);
ValueId keep_scores(Builder& builder, ValueId scores, ValueId allowed);

struct Rotation {
  ValueId cosine = 0;  // [batch, tokens, features / 2], or what broadcasts to it
  ValueId sine = 0;
  Dim features;  // how many turn, from the first
  bool is_interleaved = false;
};

ValueId rotate(Builder& builder, ValueId x, const Rotation& rotation);

}  // namespace braze::onnx
