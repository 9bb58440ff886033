#include "braze/shape/interner.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <tuple>
#include <unordered_set>
#include <utility>

#include "braze/support/arithmetic.h"
#include "braze/support/hash.h"
#include "braze/support/locks.h"

namespace braze {
namespace {

constexpr int64_t kInfinity = std::numeric_limits<int64_t>::max();
constexpr int64_t kMinusInfinity = std::numeric_limits<int64_t>::min();

int64_t saturating_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? kMinusInfinity : kInfinity;
}

int64_t saturating_multiply(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  const bool unbounded = std::max(a, b) == kInfinity || std::min(a, b) == kMinusInfinity;
  if (!unbounded && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? kMinusInfinity : kInfinity;
}

// By structure and never by address, so that generated code is the same on every run.
bool atom_before(const Atom* a, const Atom* b) {
  return a != b && std::tie(a->kind, a->name, a->id, a->hash) < std::tie(b->kind, b->name, b->id, b->hash);
}

bool term_before(const Term& a, const Term& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::lexicographical_compare(a.atoms.begin(), a.atoms.end(), b.atoms.begin(), b.atoms.end(), atom_before);
}

bool same(const Polynomial& a, const Polynomial& b) { return a.terms == b.terms; }
bool same(const Atom& a, const Atom& b) {
  return std::tie(a.kind, a.name, a.id, a.left, a.right, a.bounds.min, a.bounds.max) ==
         std::tie(b.kind, b.name, b.id, b.left, b.right, b.bounds.min, b.bounds.max);
}

template <class Value>
const Value* unique_copy_of(Value value) {
  struct Hash {
    size_t operator()(const Value& v) const { return v.hash; }
  };
  struct Equal {
    bool operator()(const Value& a, const Value& b) const { return same(a, b); }
  };
  static constinit ForkSafeMutex mutex;
  const std::lock_guard lock(mutex);
  static auto& table = *new std::unordered_set<Value, Hash, Equal>;  // outlives every static Dim
  return &*table.insert(std::move(value)).first;
}

bool has_terms_of(Dim whole, Dim part) {
  return !part.is_constant() && std::ranges::all_of(part.terms(), [&](const Term& term) {
    return std::ranges::find(whole.terms(), term) != whole.terms().end();
  });
}

// a % b + b * (a // b) is a, and a % b + b * (a // b % c) is a % (b * c): what a reshape split, the next one joins.
// `scale` is what multiplies the remainder in `whole`.
std::optional<Dim> rejoin(Dim whole, const Atom& remainder, Dim scale) {
  const Dim quotient = floor_div(remainder.left, remainder.right);
  const Dim low = scale * to_dim(&remainder);
  const Dim step = scale * remainder.right;
  std::vector<std::pair<Dim, Dim>> joins{{quotient, remainder.left}};
  for (const Term& term : whole.terms()) {
    for (const Atom* atom : term.atoms) {
      if (atom->kind == AtomKind::kMod && atom->left == quotient && atom->right.bounds().min >= 0) {
        joins.emplace_back(to_dim(atom), mod(remainder.left, remainder.right * atom->right));
      }
    }
  }
  for (const auto& [digit, joined] : joins) {
    const Dim high = step * digit;
    if (!has_terms_of(whole, high)) continue;
    std::vector<Term> rest;
    for (const Term& term : whole.terms()) {
      if (!has_terms_of(high, to_dim(term)) && to_dim(term) != low) rest.push_back(term);
    }
    return Interner::sum(std::move(rest), (Dim(whole.offset()) - high.offset()).value()) + scale * joined;
  }
  return std::nullopt;
}

}  // namespace

void check_complexity(size_t terms, size_t degree, int64_t length, int depth) {
  const auto check = [](auto count, int64_t limit, std::string_view what) {
    if (std::cmp_less_equal(count, limit)) return;
    unsupported("a size or an index is an expression with over {} {}. Fix some dimensions with --dim.", limit, what);
  };
  check(terms, 1024, "terms");
  check(degree, 128, "factors in a term");
  check(length, 65536, "operands");
  check(depth, 256, "levels");
}

Bounds operator+(Bounds a, Bounds b) {
  return {std::min(a.min, b.min) == kMinusInfinity ? kMinusInfinity : saturating_add(a.min, b.min),
          std::max(a.max, b.max) == kInfinity ? kInfinity : saturating_add(a.max, b.max)};
}

Bounds operator*(Bounds a, Bounds b) {
  const auto [low, high] = std::minmax({saturating_multiply(a.min, b.min), saturating_multiply(a.min, b.max),
                                        saturating_multiply(a.max, b.min), saturating_multiply(a.max, b.max)});
  return {low, high};
}

Dim Interner::intern(std::vector<Term> terms, int64_t offset) {
  if (terms.empty()) return offset;
  Polynomial polynomial{.terms = std::move(terms)};
  for (const Term& term : polynomial.terms) {
    Bounds bounds{term.coefficient, term.coefficient};
    polynomial.hash = hash_combine(polynomial.hash, static_cast<uint64_t>(term.coefficient));
    for (const Atom* atom : term.atoms) {
      bounds = bounds * atom->bounds;
      polynomial.hash = hash_combine(polynomial.hash, atom->hash);
      polynomial.has_index |= atom->has_index;
      ++polynomial.length;
      for (const Polynomial* operand : {atom->left.polynomial_, atom->right.polynomial_}) {
        if (operand == nullptr) continue;
        polynomial.length += operand->length;
        polynomial.depth = std::max(polynomial.depth, operand->depth + 1);
      }
    }
    polynomial.bounds = polynomial.bounds + bounds;
  }
  check_complexity(polynomial.terms.size(), polynomial.terms.front().atoms.size(), polynomial.length, polynomial.depth);
  return {unique_copy_of(std::move(polynomial)), offset};
}

Dim Interner::sum(std::vector<Term> terms, int64_t offset) {
  for (Term& term : terms) std::ranges::sort(term.atoms, atom_before);
  std::ranges::sort(terms, term_before);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.atoms.empty()) {
      offset = checked_add(offset, term.coefficient);
    } else if (!merged.empty() && merged.back().atoms == term.atoms) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  const Dim whole = intern(std::move(merged), offset);
  if (whole.terms().size() < 2) return whole;
  for (const Term& term : whole.terms()) {
    for (size_t i = 0; i < term.atoms.size(); ++i) {
      if (term.atoms[i]->kind != AtomKind::kMod || term.atoms[i]->right.bounds().min < 0) continue;
      Term scale = term;
      scale.atoms.erase(scale.atoms.begin() + static_cast<ptrdiff_t>(i));
      if (const auto joined = rejoin(whole, *term.atoms[i], to_dim(scale))) return *joined;
    }
  }
  return whole;
}

Dim Interner::atom(Atom atom) {
  if (atom.bounds.min >= atom.bounds.max) return atom.bounds.min;
  atom.has_index = atom.kind == AtomKind::kIndex || atom.left.has_index() || atom.right.has_index();
  atom.hash = hash_text(static_cast<uint64_t>(atom.kind), atom.name);
  for (const uint64_t part : {static_cast<uint64_t>(atom.id), atom.left.hash(), atom.right.hash(),
                              static_cast<uint64_t>(atom.bounds.min), static_cast<uint64_t>(atom.bounds.max)}) {
    atom.hash = hash_combine(atom.hash, part);
  }
  return intern({{1, {unique_copy_of(std::move(atom))}}}, 0);
}

}  // namespace braze
