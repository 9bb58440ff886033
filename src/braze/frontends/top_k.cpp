#include "braze/frontends/top_k.h"

#include <cmath>

namespace braze {
namespace {

using enum Function;

constexpr int64_t kMostPasses = 64;
constexpr int64_t kLongestRanked = 16384;  // since ranking compares every pair

struct Placed {
  ValueId value = 0;
  ValueId position = 0;
};

// Each method works along the last axis.
class Selection {
 public:
  Selection(Builder& builder, ValueId x, bool takes_greatest)
      : b_(builder),
        shape_(builder.shape(x)),
        last_{builder.rank(x) - 1},
        takes_greatest_(takes_greatest),
        all_{x, builder.iota(DType::kI64, shape_, identity_index(shape_).back())} {}

  // Each pass finds the first of those that come after the last one found.
  ValueId by_passes(int64_t k) {
    const DType dtype = b_.dtype(all_.value);
    const Reduction best = takes_greatest_ ? Reduction::kMax : Reduction::kMin;
    const ValueId worst = is_float(dtype)
                              ? b_.scalar(dtype, takes_greatest_ ? -HUGE_VAL : HUGE_VAL)
                              : b_.reduce(takes_greatest_ ? Reduction::kMin : Reduction::kMax, all_.value, last_, true);
    const ValueId length = b_.iota(DType::kI64, {}, shape_.back());
    const ValueId nan_rank = b_.apply(kAdd, {all_.position, length});
    const ValueId no_rank = b_.apply(kAdd, {length, length});
    ValueId is_left = b_.scalar(DType::kBool, 1);
    std::vector<ValueId> positions;
    while (std::ssize(positions) < k) {
      const ValueId competes =
          takes_greatest_ ? is_left : b_.apply(kAnd, {is_left, b_.apply(kNot, {is_nan(all_.value)})});
      ValueId extreme = b_.reduce(best, b_.apply(kSelect, {competes, all_.value, worst}), last_, true);
      const ValueId otherwise = b_.apply(kSelect, {is_nan(all_.value), nan_rank, no_rank});
      const ValueId ranks = b_.apply(kSelect, {b_.apply(kEqual, {all_.value, extreme}), all_.position, otherwise});
      const ValueId rank = b_.reduce(Reduction::kMin, b_.apply(kSelect, {is_left, ranks, no_rank}), last_, true);
      if (is_float(dtype))
        extreme = b_.apply(kSelect, {b_.apply(kLess, {rank, length}), extreme, b_.scalar(dtype, NAN)});
      positions.push_back(b_.apply(kRem, {rank, length}));
      is_left = precedes({extreme, positions.back()}, all_);
    }
    return b_.concat(positions, last_[0]);
  }

  // An element's rank is how many come before it.
  ValueId by_ranks(Dim k) {
    b_.require_at_most(shape_.back(), kLongestRanked,
                       fmt::format("takes more than {} of the top elements, or a number that varies", kMostPasses));
    const auto down = [&](ValueId x) { return b_.reshape(x, joined(shape_, Shape{1})); };
    const auto across = [&](ValueId x) { return b_.move_axis(down(x), last_[0], last_[0] + 1); };
    const std::array inner{last_[0] + 1};
    const ValueId is_before =
        precedes({across(all_.value), across(all_.position)}, {down(all_.value), down(all_.position)});
    const ValueId ranks = b_.reduce(Reduction::kSum, b_.cast(is_before, DType::kI32), inner, false);
    const ValueId has_rank = b_.apply(kEqual, {across(ranks), b_.iota(DType::kI32, {k, 1}, Dim::index(0, k))});
    return b_.reduce(Reduction::kSum, b_.apply(kSelect, {has_rank, across(all_.position), b_.scalar(DType::kI64, 0)}),
                     inner, false);
  }

 private:
  ValueId is_nan(ValueId x) { return is_float(b_.dtype(x)) ? b_.apply(kIsNan, {x}) : b_.scalar(DType::kBool, 0); }

  ValueId is_less(ValueId low, ValueId high) {
    const ValueId is_below_nan = b_.apply(kAnd, {is_nan(high), b_.apply(kNot, {is_nan(low)})});
    return b_.apply(kOr, {b_.apply(kLess, {low, high}), is_below_nan});
  }

  ValueId precedes(const Placed& first, const Placed& second) {
    const auto beats = [&](ValueId one, ValueId other) {
      return takes_greatest_ ? is_less(other, one) : is_less(one, other);
    };
    const ValueId is_earlier = b_.apply(kLess, {first.position, second.position});
    return b_.apply(kSelect,
                    {is_earlier, b_.apply(kNot, {beats(second.value, first.value)}), beats(first.value, second.value)});
  }

  Builder& b_;
  Shape shape_;
  std::array<int, 1> last_;
  bool takes_greatest_;
  Placed all_;
};

}  // namespace

TopK top_k(Builder& builder, ValueId x, int axis, Dim k, bool takes_greatest) {
  const std::string what = fmt::format("takes the top {} along axis {} of {}", k, axis, to_string(builder.type(x)));
  builder.require_at_most(0, k, what);
  builder.require_at_most(k, extent(builder, x, axis), what);
  const Shape shape = with_extent(builder.shape(x), axis, k);
  if (k == 0) return {builder.slice(x, axis, 0, 0), builder.iota(DType::kI64, shape, 0)};
  // Each launch must see the same value, which an unrounded 16-bit one needn't be.
  const DType dtype = builder.dtype(x);
  if (is_half(dtype)) x = builder.cast(builder.cast(builder.cast(x, DType::kF32), dtype), DType::kF32);
  const int last = builder.rank(x) - 1;
  Selection selection(builder, builder.move_axis(x, axis, last), takes_greatest);
  const ValueId found =
      provably_le(k, kMostPasses) && k.is_constant() ? selection.by_passes(k.value()) : selection.by_ranks(k);
  const ValueId positions = builder.move_axis(found, last, axis);
  Index map = identity_index(shape);
  map[axis] = 0;
  return {builder.cast(builder.gather(x, shape, std::move(map), {axis}, {positions}), dtype), positions};
}

}  // namespace braze
