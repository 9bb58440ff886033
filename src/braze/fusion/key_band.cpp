#include "braze/fusion/key_band.h"

#include <algorithm>
#include <cmath>

namespace braze {
namespace {

using enum Function;

class BandFinder {
 public:
  explicit BandFinder(const Region& region)
      : band(region.attention().band),
        program_(region.attention().score),
        ahead_(region.attention().keys - region.domain[1]),
        distance_(Dim::index(2, region.attention().keys) - Dim::index(1, region.domain[1]) - ahead_) {}

  // The score program less its masks, which join `band`.
  ScalarProgram unmasked() {
    const int score = without_masks(static_cast<int>(program_.size()) - 1, 0);
    ScalarProgram kept;
    std::vector<int> new_ids(program_.size());
    for (const int id : needed_by(program_, {score})) {
      new_ids[id] = static_cast<int>(kept.size());
      for (int& operand : kept.emplace_back(program_[id]).operands) operand = new_ids[operand];
    }
    return kept;
  }

  bool shows_each_query_a_key() const {
    return provably_le(0, ahead_ + band.after.value_or(-ahead_)) && provably_le(0, band.before.value_or(0)) &&
           (!band.before || !band.after || provably_le(0, *band.before + *band.after));
  }

  KeyBand band;
  bool has_finite_mask = false;

 private:
  static constexpr int kMaxDepth = 8;

  bool converts_floats(int id) const {
    const Instruction& step = program_[id];
    return step.applies(kCast) && is_float(step.dtype) && is_float(program_[step.operands[0]].dtype);
  }

  std::optional<double> number(int id) const {
    if (converts_floats(id)) return number(program_[id].operands[0]);
    const auto* literal = program_[id].as<Literal>();
    return literal != nullptr && is_float(program_[id].dtype) ? std::optional(literal->real) : std::nullopt;
  }

  std::optional<Dim> integer(int id, int depth) const {
    const Instruction& step = program_[id];
    const std::vector<int>& x = step.operands;
    if (step.dtype != DType::kI64 || depth > kMaxDepth) return std::nullopt;  // a narrower one may wrap
    if (const auto* position = step.as<Position>()) return x.empty() ? std::optional(position->value) : std::nullopt;
    if (const auto* literal = step.as<Literal>(); literal != nullptr)
      return std::clamp(literal->integer, -kMaxExtent, kMaxExtent) == literal->integer
                 ? std::optional<Dim>(literal->integer)
                 : std::nullopt;
    if (!step.applies(kAdd) && !step.applies(kSub)) return std::nullopt;
    const std::optional<Dim> a = integer(x[0], depth + 1);
    const std::optional<Dim> b = integer(x[1], depth + 1);
    return a && b ? std::optional(step.applies(kAdd) ? *a + *b : *a - *b) : std::nullopt;
  }

  // Narrows `to` to the keys at which the bool `id` is `wanted`. Returns whether those are a band.
  bool narrow(KeyBand& to, int id, bool wanted, int depth) const {
    const Instruction& step = program_[id];
    const std::vector<int>& x = step.operands;
    if (depth > kMaxDepth) return false;
    if (const auto* literal = step.as<Literal>()) return (literal->integer != 0) == wanted;
    if (step.applies(kNot)) return narrow(to, x[0], !wanted, depth + 1);
    if (step.applies(wanted ? kAnd : kOr))
      return narrow(to, x[0], wanted, depth + 1) && narrow(to, x[1], wanted, depth + 1);
    if (step.applies(kEqual) && program_[x[0]].applies(kSelect)) {  // as in tril(ones) == 0
      const std::vector<int>& choice = program_[x[0]].operands;
      const std::optional<double> sought = number(x[1]);
      if (!sought || !number(choice[1]) || !number(choice[2])) return false;
      const bool is_first = number(choice[1]) == sought;
      return is_first != (number(choice[2]) == sought) && narrow(to, choice[0], wanted == is_first, depth + 1);
    }
    if (!step.applies(kLess) && !step.applies(kLessEqual)) return false;
    const std::optional<Dim> left = integer(x[0], 0);
    const std::optional<Dim> right = integer(x[1], 0);
    if (!left || !right) return false;
    const Dim margin = *right - *left - (step.applies(kLess) ? 1 : 0);
    const Dim slack = wanted ? margin : -margin - 1;  // at least 0 where a key is seen
    const auto limit = [](std::optional<Dim>& known, Dim found) {
      if (!found.has_index()) known = known ? min(*known, found) : found;
      return !found.has_index();
    };
    return limit(to.after, slack + distance_) || limit(to.before, slack - distance_);
  }

  // A mask's -inf comes through sums and casts.
  int without_masks(int id, int depth) {
    Instruction step = program_[id];
    std::vector<int>& x = step.operands;
    if (depth > kMaxDepth) return id;
    if (step.applies(kSelect)) {
      for (const bool is_seen : {true, false}) {
        const double masked = number(x[is_seen ? 2 : 1]).value_or(0);
        KeyBand narrowed = band;
        if (!(masked <= kHiddenScore) || !narrow(narrowed, x[0], is_seen, 0)) continue;
        band = narrowed;
        has_finite_mask |= std::isfinite(masked);
        return in_place_of(step, without_masks(x[is_seen ? 1 : 2], depth + 1));
      }
    }
    if (!step.applies(kAdd) && !converts_floats(id)) return id;
    for (int& operand : x) operand = without_masks(operand, depth + 1);
    if (step.applies(kAdd) && (number(x[0]) == 0 || number(x[1]) == 0))
      return in_place_of(step, x[number(x[0]) == 0 ? 1 : 0]);
    if (x == program_[id].operands) return id;
    program_.push_back(std::move(step));
    return static_cast<int>(program_.size()) - 1;
  }

  int in_place_of(const Instruction& step, int id) {
    if (compute_type(program_[id].dtype) == step.dtype) return id;
    program_.push_back({Apply{kCast}, step.dtype, {id}});
    return static_cast<int>(program_.size()) - 1;
  }

  ScalarProgram program_;
  Dim ahead_;     // the first query's position
  Dim distance_;  // of the key from the query's position
};

}  // namespace

void find_key_band(Region& region) {
  Attention& attention = region.attention();
  if (attention.cu_seqlens) return;  // a query's index isn't its position
  BandFinder finder(region);
  ScalarProgram score = finder.unmasked();
  if (finder.band == attention.band) return;
  // A finite mask is as good as -inf only in a row that has a far higher score. One that is masked throughout attends
  // to all its keys alike.
  const auto may_mask = [](const Instruction& step) { return step.is<Load>() || step.applies(kSelect); };
  if (finder.has_finite_mask && (!finder.shows_each_query_a_key() || std::ranges::any_of(score, may_mask))) return;
  for (const Instruction& step : attention.score)
    region.anchor_origins = merge_origins(region.anchor_origins, step.origins);
  attention.score = std::move(score);
  attention.band = finder.band;
}

}  // namespace braze
