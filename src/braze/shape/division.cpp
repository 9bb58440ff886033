// Quotients and remainders. Their rules are what turn a chain of reshapes and transposes back into strides.
#include <algorithm>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "braze/shape/interner.h"
#include "braze/support/arithmetic.h"
#include "braze/support/hash.h"

namespace braze {
namespace {

constexpr Bounds kUnbounded{std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};

Term leading_term(Dim dim) { return dim.is_constant() ? Term{dim.value(), {}} : dim.terms().front(); }

bool is_monomial(Dim dim) { return dim.is_constant() || (dim.terms().size() == 1 && dim.offset() == 0); }

std::optional<Term> divide_terms(Term dividend, const Term& divisor) {
  if (floor_remainder(dividend.coefficient, divisor.coefficient) != 0) return std::nullopt;
  dividend.coefficient = floor_divide(dividend.coefficient, divisor.coefficient);
  for (const Atom* atom : divisor.atoms) {
    const auto found = std::ranges::find(dividend.atoms, atom);
    if (found == dividend.atoms.end()) return std::nullopt;
    dividend.atoms.erase(found);
  }
  return dividend;
}

// `dim` as a sum of strides times positions, where a stride has no index. The position of the rest is 1.
struct Strided {
  Dim stride;
  Dim position;
};

std::vector<Strided> by_position(Dim dim) {
  std::vector<Strided> parts{{dim.offset(), 1}};
  for (const Term& term : dim.terms()) {
    Term stride{term.coefficient, {}};
    Term position{1, {}};
    for (const Atom* atom : term.atoms) (atom->has_index ? position : stride).atoms.push_back(atom);
    const auto found = std::ranges::find(parts, to_dim(position), &Strided::position);
    if (found == parts.end()) {
      parts.push_back({to_dim(stride), to_dim(position)});
    } else {
      found->stride = found->stride + to_dim(stride);
    }
  }
  return parts;
}

// dividend = divisor * quotient + remainder
struct Division {
  Dim quotient;
  Dim remainder;
};

// Takes out the parts that are whole multiples of the divisor.
Division split(Dim dividend, Dim divisor) {
  Division result;
  const auto take = [&](Dim part) {
    const std::optional<Dim> quotient = exact_div(part, divisor);
    if (quotient) result.quotient = result.quotient + *quotient;
    if (!quotient) result.remainder = result.remainder + part;
  };
  if (!is_monomial(divisor)) {
    for (const Strided& part : by_position(dividend)) take(part.stride * part.position);
    return result;
  }
  for (const Term& term : dividend.terms()) take(to_dim(term));
  if (!divisor.is_constant()) return {result.quotient, result.remainder + dividend.offset()};
  return {result.quotient + floor_divide(dividend.offset(), divisor.value()),
          result.remainder + floor_remainder(dividend.offset(), divisor.value())};
}

// A factor of `divisor` that `stride` has too.
Dim common_factor(Dim stride, Dim divisor) {
  if (stride.bounds().min >= 0 && exact_div(divisor, stride)) return stride;
  if (!is_monomial(stride) || !is_monomial(divisor)) return 1;
  const Term ours = leading_term(stride);
  Term theirs = leading_term(divisor);
  if (std::min(ours.coefficient, theirs.coefficient) == kUnbounded.min) return 1;
  Term common{std::gcd(ours.coefficient, theirs.coefficient), {}};
  for (const Atom* atom : ours.atoms) {
    const auto found = std::ranges::find(theirs.atoms, atom);
    if (found == theirs.atoms.end() || atom->bounds.min < 0) continue;
    common.atoms.push_back(atom);
    theirs.atoms.erase(found);
  }
  return to_dim(common);
}

Bounds quotient_bounds(Bounds a, Bounds b) {
  if (b.min < 0) return kUnbounded;
  const int64_t least = std::max<int64_t>(b.min, 1);
  const int64_t most = std::max<int64_t>(b.max, 1);
  return {a.min == kUnbounded.min ? a.min : floor_divide(a.min, a.min < 0 ? least : most),
          a.max == kUnbounded.max ? a.max : floor_divide(a.max, a.max < 0 ? most : least)};
}

Division irreducible(Dim a, Dim b) {
  const Bounds divisor = b.bounds();
  Bounds remainder = divisor.min < 0 ? kUnbounded : Bounds{0, divisor.max} + Bounds{0, -1};
  if (divisor.min >= 0 && a.bounds().min >= 0) remainder.max = std::min(remainder.max, a.bounds().max);
  return {Interner::atom(
              {.kind = AtomKind::kFloorDiv, .left = a, .right = b, .bounds = quotient_bounds(a.bounds(), divisor)}),
          Interner::atom({.kind = AtomKind::kMod, .left = a, .right = b, .bounds = remainder})};
}

Division divide(Dim a, Dim b);

// `a` holds no whole multiple of `b`, which isn't negative.
Division divide_rest(Dim a, Dim b) {
  if (provably_below(a, b)) return {0, a};
  if (const Bounds range = quotient_bounds(a.bounds(), b.bounds()); range.min == range.max) {
    return {range.min, a - b * range.min};
  }
  // (g*high + low) // (g*c) is high // c when low is below g.
  for (const Strided& part : by_position(a)) {
    const Dim factor = part.stride == 0 ? 1 : common_factor(part.stride, b);
    if (factor == 1 || factor == b) continue;
    const auto [high, low] = split(a, factor);
    const std::optional<Dim> rest = exact_div(b, factor);
    if (!rest || !provably_below(low, factor)) continue;
    const Division inner = divide(high, *rest);
    return {inner.quotient, factor * inner.remainder + low};
  }
  const Atom* atom = a.as_atom();
  if (atom == nullptr || atom->right.bounds().min < 0) return irreducible(a, b);
  if (atom->kind == AtomKind::kFloorDiv) return {floor_div(atom->left, atom->right * b), irreducible(a, b).remainder};
  if (atom->kind == AtomKind::kMod) {
    if (const std::optional<Dim> digits = exact_div(atom->right, b)) {
      const Division inner = divide(atom->left, b);
      return {mod(inner.quotient, *digits), inner.remainder};
    }
  }
  return irreducible(a, b);
}

Division divide_anew(Dim a, Dim b) {
  if (const std::optional<Dim> quotient = exact_div(a, b)) return {*quotient, 0};
  if (b.is_constant() && b.value() < 0) {
    const Division mirrored = divide(-a, -b);
    return {mirrored.quotient, -mirrored.remainder};
  }
  if (b.bounds().min < 0) return irreducible(a, b);
  const Division whole = split(a, b);
  const Division rest = divide_rest(whole.remainder, b);
  return {whole.quotient + rest.quotient, rest.remainder};
}

Division divide(Dim a, Dim b) {
  if (b == 0) return {0, a};
  if (a.is_constant() && b.is_constant()) {
    return {floor_divide(a.value(), b.value()), floor_remainder(a.value(), b.value())};
  }
  if (b == 1) return {a, 0};
  // Every layer of a model asks the same questions.
  struct Hash {
    size_t operator()(const std::pair<Dim, Dim>& key) const {
      return hash_combine(key.first.hash(), key.second.hash());
    }
  };
  thread_local std::unordered_map<std::pair<Dim, Dim>, Division, Hash> answers;
  if (const auto found = answers.find({a, b}); found != answers.end()) return found->second;
  const Division result = divide_anew(a, b);
  answers[{a, b}] = result;
  return result;
}

}  // namespace

std::optional<Dim> exact_div(Dim a, Dim b) {
  if (b == 0) return std::nullopt;
  if (b == 1) return a;
  const Term divisor = leading_term(b);
  std::vector<Term> quotient;
  if (is_monomial(b)) {
    quotient.assign(a.terms().begin(), a.terms().end());
    if (a.offset() != 0) quotient.push_back({a.offset(), {}});
    for (Term& term : quotient) {
      std::optional<Term> part = divide_terms(term, divisor);
      if (!part) return std::nullopt;
      term = std::move(*part);
    }
    return Interner::sum(std::move(quotient), 0);
  }
  constexpr size_t kMaxQuotientTerms = 32;
  while (a != 0) {
    const std::optional<Term> part = divide_terms(leading_term(a), divisor);
    if (!part || quotient.size() == kMaxQuotientTerms) return std::nullopt;
    a = a - to_dim(*part) * b;
    quotient.push_back(*part);
  }
  return Interner::sum(std::move(quotient), 0);
}

Dim floor_div(Dim a, Dim b) { return divide(a, b).quotient; }
Dim mod(Dim a, Dim b) { return divide(a, b).remainder; }
Dim ceil_div(Dim a, Dim b) { return b.bounds().min >= 0 ? floor_div(a + b - 1, b) : -floor_div(-a, b); }

}  // namespace braze
