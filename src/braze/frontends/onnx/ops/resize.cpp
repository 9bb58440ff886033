// Resize, one axis after another: each result is a weighted sum of a few neighbours. Coordinates are f64, and follow
// from the shapes, so the compiler works them out where those are fixed.
#include <algorithm>
#include <cmath>

#include "braze/frontends/onnx/ops/common.h"

namespace braze::onnx {
namespace {

using enum Function;

struct ResizedAxis {
  int axis = 0;
  Dim from;
  Dim to;
  std::optional<double> scale;  // none if it is to / from
  double start = 0;             // of the region, as shares of the axis
  double end = 1;
};

// An f64 in the graph, so that a formula reads as one.
struct Real {
  Builder* builder;
  ValueId id;

  Real with(Function function, double number) const { return {builder, apply_scalar(*builder, function, id, number)}; }
  Real with(Function function, Real other) const { return {builder, builder->apply(function, {id, other.id})}; }
  Real then(Function function) const { return {builder, builder->apply(function, {id})}; }
  Real operator+(auto other) const { return with(kAdd, other); }
  Real operator-(auto other) const { return with(kSub, other); }
  Real operator*(auto other) const { return with(kRoundedMul, other); }
  Real operator/(auto other) const { return with(kDiv, other); }
};

class Resizer {
 public:
  Resizer(Builder& builder, Call& call)
      : b_(builder),
        mode_(call.choice("mode", {"nearest", "linear", "cubic"})),
        transform_(call.choice("coordinate_transformation_mode",
                               {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
        rounding_(call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubic_a_(call.real("cubic_coeff_a", -0.75)),
        outside_(call.real("extrapolation_value", 0)),
        excludes_outside_(call.flag("exclude_outside")),
        antialiases_(call.flag("antialias")) {}

  bool crops() const { return transform_ == "tf_crop_and_resize"; }

  ValueId resize(ValueId x, std::span<const ResizedAxis> axes) {
    const DType dtype = b_.dtype(x);
    if (mode_ != "nearest" && !is_float(dtype)) unsupported("it interpolates integers. Cast them to floats first.");
    ValueId is_within = b_.scalar(DType::kBool, 1);
    for (const ResizedAxis& axis : axes) {
      if (axis.from == axis.to && axis.scale.value_or(1) == 1 && axis.start == 0 && axis.end == 1) continue;
      const Real at = coordinates(axis);
      x = mode_ == "nearest" ? b_.take(x, clamped(nearest(at), axis), axis.axis)
                             : interpolated(widened(b_, x), at, axis);
      is_within = b_.apply(kAnd, {is_within, along(is_inside(at, axis), b_.rank(x) - axis.axis - 1)});
    }
    if (crops()) x = b_.apply(kSelect, {is_within, x, b_.scalar(b_.dtype(x), outside_)});
    return is_float(dtype) ? stored_as(b_, x, dtype) : x;
  }

 private:
  Real real(Dim value, Shape shape = {}) { return {&b_, b_.iota(DType::kF64, std::move(shape), value)}; }
  Real choose(Real condition, Real yes, Real no) { return {&b_, b_.apply(kSelect, {condition.id, yes.id, no.id})}; }
  ValueId along(ValueId x, int later_axes) { return b_.reshape(x, joined(b_.shape(x), Shape(later_axes, 1))); }
  ValueId clamped(Real at, const ResizedAxis& axis) {
    return b_.cast(at.with(kMin, real(axis.from - 1)).with(kMax, 0.0).id, DType::kI64);
  }
  ValueId is_inside(Real at, const ResizedAxis& axis) {
    return real(0).with(kLessEqual, at).with(kAnd, at.with(kLessEqual, real(axis.from - 1))).id;
  }

  // Where each result lies in the input. It multiplies before it divides, so that a tie is exact.
  Real coordinates(const ResizedAxis& axis) {
    const Real place = real(Dim::index(0, axis.to), {axis.to});
    const auto unscaled = [&](Real x) {
      if (!axis.scale) return x * real(axis.from) / real(axis.to);
      // A scale of 0.2 is stored a little larger, so only in f32 is 1 over it 5.
      const Real exact = x / *axis.scale;
      return mode_ == "nearest" ? Real{&b_, b_.cast(stored_as(b_, exact.id, DType::kF32), DType::kF64)} : exact;
    };
    if (transform_ == "asymmetric") return unscaled(place);
    if (transform_ == "tf_half_pixel_for_nn") return unscaled(place + 0.5);
    const Real is_single = real(axis.to).with(kLessEqual, 1.0);
    if (transform_ == "align_corners" || crops()) {
      if (const double scale = axis.scale.value_or(1);
          scale != std::floor(scale) &&
          (!axis.from.is_constant() ||
           static_cast<float>(scale) * static_cast<float>(axis.from.value()) != static_cast<float>(axis.to.value()))) {
        unsupported(
            "{} with a scale that gives no whole size means one thing to ONNX and another to ONNX Runtime. Give sizes.",
            transform_);
      }
      const Real last = real(axis.from - 1);
      const Real spread = last * axis.start + place * (axis.end - axis.start) * last / real(max(axis.to - 1, 1));
      return crops() ? choose(is_single, last * ((axis.start + axis.end) / 2), spread) : spread;
    }
    const Real centre = unscaled(place + 0.5) - 0.5;
    if (transform_ == "half_pixel_symmetric") return centre + (real(axis.from) - unscaled(real(axis.to))) / 2.0;
    return transform_ == "pytorch_half_pixel" ? choose(is_single, real(0), centre) : centre;
  }

  Real nearest(Real at) const {
    if (rounding_ == "round_prefer_floor") return (at - 0.5).then(kCeil);
    return rounding_ == "round_prefer_ceil" ? (at + 0.5).then(kFloor) : at.then(rounding_ == "floor" ? kFloor : kCeil);
  }

  Real weight_at(Real distance) {
    if (mode_ == "linear") return (real(1) - distance).with(kMax, 0.0);
    const Real inner = (distance * (cubic_a_ + 2) - (cubic_a_ + 3)) * distance * distance + 1.0;
    const Real outer = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * cubic_a_;
    return choose(distance.with(kLessEqual, 1.0), inner, choose(distance.with(kLess, 2.0), outer, real(0)));
  }

  // How much wider than usual the filter is.
  double stretch(const ResizedAxis& axis) const {
    if (!antialiases_) return 1;
    if (axis.scale) return std::max(1 / *axis.scale, 1.0);
    if (!axis.from.is_constant() || !axis.to.is_constant())
      unsupported("it antialiases an axis whose size varies. Fix the size with --dim.");
    return std::max(static_cast<double>(axis.from.value()) / static_cast<double>(std::max<int64_t>(axis.to.value(), 1)),
                    1.0);
  }

  ValueId interpolated(ValueId x, Real at, const ResizedAxis& axis) {
    const double width = stretch(axis);
    const auto reach =
        static_cast<int64_t>(std::ceil(std::min<double>((mode_ == "linear" ? 1 : 2) * width, kMaxExtent / 2.0)));
    at.id = along(at.id, 1);
    const Real taps = at.then(kFloor) + real(Dim::index(0, 2 * reach) + 1 - reach, {2 * reach});
    Real weights = weight_at((taps - at).then(kAbs) / width);
    if (excludes_outside_) weights = choose({&b_, is_inside(taps, axis)}, weights, real(0));
    if (excludes_outside_ || antialiases_)
      weights = weights / Real{&b_, b_.reduce(Reduction::kSum, weights.id, std::array{1}, true)};
    const ValueId gains = along(b_.cast(weights.id, b_.dtype(x)), b_.rank(x) - axis.axis - 1);
    const ValueId terms = b_.apply(kMul, {b_.take(x, clamped(taps, axis), axis.axis), gains});
    return b_.reduce(Reduction::kSum, terms, std::array{axis.axis + 1}, false);
  }

  Builder& b_;
  std::string_view mode_;
  std::string_view transform_;
  std::string_view rounding_;
  double cubic_a_;
  double outside_;
  bool excludes_outside_;
  bool antialiases_;
};

// Exporters write an empty tensor for one that is left out.
bool is_given(const Builder& builder, Call& call, size_t position) {
  const std::optional<ValueId> operand = call.optional_operand(position);
  return operand && product(builder.shape(*operand)) != 0;
}

Tensor known_reals(const Builder& builder, Call& call, size_t position, std::string_view role, size_t count) {
  const std::optional<Tensor> values = builder.known_tensor(call.operand(position));
  if (!values) call.refuse_unknown(position, role);
  if (values->size() != static_cast<int64_t>(count))
    fail("its {} has {} numbers, and its axes call for {}", role, values->size(), count);
  return *values;
}

Dim scaled_extent(Dim from, double scale) {
  constexpr int64_t kParts = 1024;
  if (!(scale > 0 && scale < 0x1p20)) fail("it has the scale {}, which is out of range", scale);
  if (from.is_constant()) return static_cast<int64_t>(static_cast<float>(scale) * static_cast<float>(from.value()));
  if (scale * kParts != std::floor(scale * kParts))
    unsupported("it scales an axis whose size varies by {}. Give sizes, or fix it with --dim.", scale);
  return floor_div(from * static_cast<int64_t>(scale * kParts), kParts);
}

void keep_aspect_ratio(std::span<ResizedAxis> axes, bool fits_inside) {
  std::vector<double> scales;
  for (const ResizedAxis& axis : axes) {
    if (!axis.from.is_constant() || !axis.to.is_constant() || axis.from == 0)
      unsupported("it keeps the aspect ratio of sizes that vary. Fix them with --dim.");
    scales.push_back(static_cast<double>(axis.to.value()) / static_cast<double>(axis.from.value()));
  }
  for (ResizedAxis& axis : axes) {
    axis.scale = fits_inside ? std::ranges::min(scales) : std::ranges::max(scales);
    axis.to = std::llround(*axis.scale * static_cast<double>(axis.from.value()));
  }
}

Values resize(Builder& builder, Call& call) {
  const ValueId x = call.operand(0);
  const int rank = builder.rank(x);
  std::vector<ResizedAxis> axes;
  for (const int axis : call.has("axes") ? resolve_axes(call.integers("axes"), rank) : axes_from(0, rank)) {
    axes.push_back({axis, extent(builder, x, axis)});
  }
  const std::string_view policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (is_given(builder, call, 2) == is_given(builder, call, 3)) fail("it must have either scales or sizes");
  if (is_given(builder, call, 2)) {
    const Tensor scales = known_reals(builder, call, 2, "scales", axes.size());
    for (int64_t i = 0; ResizedAxis & axis : axes)
      axis.to = scaled_extent(axis.from, *(axis.scale = scales.double_at(i++)));
  } else {
    const std::vector<Dim> sizes = call.known_dims(3, "sizes");
    if (sizes.size() != axes.size())
      fail("its sizes has {} numbers, and its axes call for {}", sizes.size(), axes.size());
    for (size_t i = 0; i < axes.size(); ++i) builder.require_at_most(0, axes[i].to = sizes[i], "resizes an axis");
    if (policy != "stretch") keep_aspect_ratio(axes, policy == "not_larger");
  }
  Resizer resizer(builder, call);
  call.ignore_operand(1);
  if (resizer.crops()) {
    const Tensor region = known_reals(builder, call, 1, "roi", 2 * axes.size());
    for (int64_t i = 0; ResizedAxis & axis : axes) {
      axis.start = region.double_at(i);
      axis.end = region.double_at(std::ssize(axes) + i++);
    }
  }
  return {resizer.resize(x, axes)};
}

constexpr Operator kOperators[] = {{"Resize", 11, resize}};

}  // namespace

std::span<const Operator> resize_operators() { return kOperators; }

}  // namespace braze::onnx
