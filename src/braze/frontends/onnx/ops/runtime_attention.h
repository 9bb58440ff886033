// ONNX Runtime's operators on heads. Where its providers differ, these follow the CPU's.
#pragma once

#include "braze/frontends/onnx/call.h"

namespace braze::onnx {

Values multi_head_attention(Builder& builder, Call& call);
Values projected_attention(Builder& builder, Call& call);
Values group_query_attention(Builder& builder, Call& call);
Values rotary_embedding_by_position(Builder& builder, Call& call);

}  // namespace braze::onnx
