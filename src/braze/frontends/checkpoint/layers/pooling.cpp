#include "braze/frontends/checkpoint/layers/pooling.h"

#include <cmath>

namespace braze::checkpoint {
namespace {

using enum Function;

ValueId over_tokens(Builder& b, Reduction reduction, ValueId terms) {
  return b.reduce(reduction, terms, std::array{1}, false);
}

ValueId first_places(Transformer& model) {
  return model.builder().reshape(model.columns(model.pooled(), 0, 1), {model.builder().shape(model.pooled())[0]});
}

}  // namespace

// A place of -1 reads the batch's last token, which may be another text's, so it is selected away and never weighted.
ValueId pool(Transformer& model, ValueId hidden, Pooling pooling) {
  Builder& b = model.builder();
  model.enter("pooling", "Pooling");
  if (pooling == Pooling::kFirst) return b.take(hidden, first_places(model), 0);
  if (pooling == Pooling::kLast) return last_token(model, hidden, std::nullopt);
  const ValueId places = b.reshape(model.pooled(), joined(b.shape(model.pooled()), Shape{1}));
  const ValueId is_real = b.apply(kLessEqual, {b.scalar(DType::kI32, 0), places});
  const auto where_real = [&](ValueId x, double otherwise) {
    return b.apply(kSelect, {is_real, b.cast(x, DType::kF32), b.scalar(DType::kF32, otherwise)});
  };
  ValueId rows = b.take(hidden, model.pooled(), 0);
  if (pooling == Pooling::kMax) return over_tokens(b, Reduction::kMax, where_real(rows, -HUGE_VAL));
  ValueId weights = b.scalar(DType::kF32, 1);
  if (pooling == Pooling::kWeightedMean) {
    weights = b.apply(kAdd, {b.cast(b.take(model.positions(), places, 0), DType::kF32), weights});
    rows = b.apply(kMul, {rows, weights});
  }
  ValueId total = b.apply(kMax, {over_tokens(b, Reduction::kSum, where_real(weights, 0)), b.scalar(DType::kF32, 1e-9)});
  if (pooling == Pooling::kMeanBySqrtLength) total = b.apply(kSqrt, {total});
  return b.apply(kDiv, {over_tokens(b, Reduction::kSum, where_real(rows, 0)), total});
}

ValueId last_token(Transformer& model, ValueId hidden, std::optional<int64_t> padding) {
  Builder& b = model.builder();
  model.enter("pooling", "Pooling");
  ValueId places = model.pooled();
  if (padding) {
    const ValueId is_padding =
        b.apply(kEqual, {b.take(model.ids(), places, 0), b.scalar(DType::kI32, static_cast<double>(*padding))});
    places = b.apply(kSelect, {is_padding, model.columns(places, 0, 1), places});
  }
  return b.take(hidden, over_tokens(b, Reduction::kMax, places), 0);
}

}  // namespace braze::checkpoint
