// Operations that every frontend decomposes in the same way. Axes are never negative.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "braze/graph/builder.h"

namespace braze {

// The axes from `first` to the last.
std::vector<int> axes_from(int first, int rank);

// A scalar to combine with `like`. For a 16-bit float it is an f32 when that holds `value` more exactly, and the
// result of Builder::apply is then an f32 as well: end a decomposition with `stored_as`.
ValueId scalar_for(Builder& builder, ValueId like, double value);

// The float `value` with the type `dtype`. Unlike a cast, it rounds only if the value is written to memory.
ValueId stored_as(Builder& builder, ValueId value, DType dtype);

// Each of these has the type of `x`.
ValueId mean(Builder& builder, ValueId x, std::span<const int> axes, bool keep_axes);
ValueId softmax(Builder& builder, ValueId x, int axis);
// A row that is all -inf gives zeros, where softmax gives NaN. A row that has NaN or +inf still gives NaN.
ValueId masked_softmax(Builder& builder, ValueId x, int axis);
ValueId gelu(Builder& builder, ValueId x);
ValueId gelu_tanh(Builder& builder, ValueId x);

// Attention whose score is q.k times `scale`, and with a soft cap c then c tanh(that / c), plus any `bias`. `op` has no
// score steps, and `operands` no extras. The result has q's type.
ValueId scaled_attention(Builder& builder, AttentionOp op, std::vector<ValueId> operands, double scale,
                         std::optional<double> soft_cap = std::nullopt, std::optional<ValueId> bias = std::nullopt);

// Over the axes from `first_axis` on, before any gain or bias. The statistics keep those axes with extent 1, and are
// at least f32.
struct Normalized {
  ValueId value = 0;
  ValueId mean = 0;  // of layer_norm alone
  ValueId inverse_deviation = 0;
};
Normalized layer_norm(Builder& builder, ValueId x, int first_axis, double epsilon);
Normalized rms_norm(Builder& builder, ValueId x, int first_axis, double epsilon);

// From [N, C, places...] to [N, places..., C], and back.
inline ValueId channels_last(Builder& builder, ValueId x) { return builder.move_axis(x, 1, builder.rank(x) - 1); }
inline ValueId channels_first(Builder& builder, ValueId x) { return builder.move_axis(x, builder.rank(x) - 1, 1); }

}  // namespace braze
