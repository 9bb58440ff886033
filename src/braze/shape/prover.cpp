// Inequalities between Dims, and the min and max that they simplify.
#include <algorithm>

#include "braze/shape/interner.h"

namespace braze {
namespace {

enum class End : uint8_t { kLow, kHigh };

End opposite(End end) { return end == End::kLow ? End::kHigh : End::kLow; }

std::optional<Dim> extreme(Dim dim, End end);

std::optional<Dim> extreme(const Atom& atom, End end) {
  if (atom.kind == AtomKind::kIndex) return end == End::kLow ? 0 : atom.left - 1;
  const std::optional<Dim> left = extreme(atom.left, end);
  if (atom.kind == AtomKind::kMin || atom.kind == AtomKind::kMax) {
    const std::optional<Dim> right = extreme(atom.right, end);
    return left && right ? std::optional(rebuild(atom.kind, *left, *right)) : std::nullopt;
  }
  if (atom.right.has_index() || atom.right.bounds().min < 0) return std::nullopt;
  if (atom.kind == AtomKind::kMod) return end == End::kLow ? 0 : atom.right - 1;
  if (!left) return std::nullopt;
  if (const std::optional<Dim> count = exact_div(*left + 1, atom.right)) return *count - 1;
  return floor_div(*left, atom.right);
}

std::optional<Dim> extreme(Dim dim, End end) {
  if (!dim.has_index()) return dim;
  Dim total = dim.offset();
  for (const Term& term : dim.terms()) {
    Term fixed{term.coefficient, {}};
    std::vector<const Atom*> varying;
    for (const Atom* atom : term.atoms) (atom->has_index ? varying : fixed.atoms).push_back(atom);
    Dim value = to_dim(fixed);
    const Bounds scale = value.bounds();
    for (const Atom* atom : varying) {
      if ((scale.min < 0 && scale.max > 0) || (varying.size() > 1 && atom->bounds.min < 0)) return std::nullopt;
      const std::optional<Dim> bound = extreme(*atom, scale.min >= 0 ? end : opposite(end));
      if (!bound || (varying.size() > 1 && bound->bounds().min < 0 && atom->kind != AtomKind::kIndex)) {
        return std::nullopt;
      }
      value = value * *bound;
    }
    total = total + value;
  }
  return total;
}

// Writes each symbol as its least value plus a new one. Intervals then see that b*s - s >= 0 when b >= 1.
bool nonnegative_from_least(Dim dim, std::span<const Atom* const> nonzero) {
  constexpr size_t kMaxTerms = 256;  // each factor may double them
  Dim shifted = dim.offset();
  for (const Term& term : dim.terms()) {
    Dim value = term.coefficient;
    for (const Atom* atom : term.atoms) {
      if (atom->bounds.min < 0) return false;
      const int64_t least = std::max<int64_t>(atom->bounds.min, std::ranges::count(nonzero, atom) > 0 ? 1 : 0);
      const Bounds excess = Bounds{0, atom->bounds.max} + Bounds{0, -least};
      value = value * (Dim::symbol(std::to_string(atom->hash), excess) + least);
      if (shifted.terms().size() + value.terms().size() > kMaxTerms) return false;
    }
    shifted = shifted + value;
  }
  return shifted.bounds().min >= 0;
}

// `nonzero` are atoms that may be taken to be at least 1. `depth` limits the splitting into cases, and `budget` the
// terms of all the cases together.
bool nonnegative(Dim dim, std::span<const Atom* const> nonzero, int depth, int64_t& budget) {
  if (dim.bounds().min >= 0) return true;
  if (dim.bounds().max < 0 || depth == 0 || budget < 0) return false;
  budget -= std::ssize(dim.terms());
  for (const Term& term : dim.terms()) {
    const Atom& atom = *term.atoms.front();
    if (term.atoms.size() != 1 || (atom.kind != AtomKind::kMin && atom.kind != AtomKind::kMax)) continue;
    const Dim rest = dim - to_dim(term);
    const auto holds_for = [&](Dim operand) {
      return nonnegative(rest + operand * term.coefficient, nonzero, depth - 1, budget);
    };
    const bool either_suffices = (atom.kind == AtomKind::kMax) == (term.coefficient > 0);
    if (either_suffices ? holds_for(atom.left) || holds_for(atom.right)
                        : holds_for(atom.left) && holds_for(atom.right)) {
      return true;
    }
  }
  if (dim.has_index()) {
    const std::optional<Dim> lowest = extreme(dim, End::kLow);
    return lowest && nonnegative(*lowest, nonzero, depth, budget);
  }
  // x // c lies between (x - c + 1) / c and x / c.
  constexpr int64_t kSmall = 1 << 16;
  for (const Term& term : dim.terms()) {
    const Atom& atom = *term.atoms.front();
    if (term.atoms.size() != 1 || atom.kind != AtomKind::kFloorDiv || !atom.right.is_constant()) continue;
    const int64_t divisor = atom.right.value();
    if (divisor <= 0 || divisor > kSmall || term.coefficient < -kSmall || term.coefficient > kSmall) continue;
    const Dim scaled = term.coefficient > 0 ? atom.left - (divisor - 1) : atom.left;
    const Dim rest = (dim - to_dim(term)) * divisor;
    if (nonnegative(rest + scaled * term.coefficient + (divisor - 1), nonzero, depth - 1, budget)) return true;
  }
  return nonnegative_from_least(dim, nonzero);
}

bool nonnegative(Dim dim, std::span<const Atom* const> nonzero) {
  int64_t budget = 4096;
  return nonnegative(dim, nonzero, 4, budget);
}

Dim choose(AtomKind kind, Dim a, Dim b) {
  const bool is_min = kind == AtomKind::kMin;
  if (provably_le(a, b)) return is_min ? a : b;
  if (provably_le(b, a)) return is_min ? b : a;
  if (a.is_constant() || (!b.is_constant() && b.hash() < a.hash())) std::swap(a, b);
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  const Bounds bounds = is_min ? Bounds{std::min(x.min, y.min), std::min(x.max, y.max)}
                               : Bounds{std::max(x.min, y.min), std::max(x.max, y.max)};
  return Interner::atom({.kind = kind, .left = a, .right = b, .bounds = bounds});
}

}  // namespace

std::optional<Dim> highest_over_indices(Dim dim) { return extreme(dim, End::kHigh); }

bool provably_le(Dim a, Dim b) {
  // Intervals first: they settle a comparison with INT64_MAX or INT64_MIN, whose difference would overflow.
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  if (a == b || (x.max <= y.min)) return true;
  if (x.min > y.max) return false;
  return nonnegative(b - a, {});
}

bool provably_below(Dim value, Dim divisor) {
  const bool is_product = divisor.terms().size() == 1 && divisor.offset() == 0;
  const auto factors = is_product ? std::span(divisor.terms().front().atoms) : std::span<const Atom* const>();
  return nonnegative(value, factors) && nonnegative(divisor - 1 - value, factors);
}

Dim min(Dim a, Dim b) { return choose(AtomKind::kMin, a, b); }
Dim max(Dim a, Dim b) { return choose(AtomKind::kMax, a, b); }

}  // namespace braze
