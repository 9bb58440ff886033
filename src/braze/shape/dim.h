// Symbolic integers: the extents of tensors, and the index arithmetic of views and kernels.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace braze {

struct Atom;
struct Polynomial;
struct Term;

// An interval. The ends of int64 stand for "unbounded".
struct Bounds {
  int64_t min = 0;
  int64_t max = 0;
};

// The bound of a symbol that nothing else limits.
constexpr int64_t kMaxExtent = (int64_t{1} << 31) - 1;

using SymbolValues = std::map<std::string, int64_t, std::less<>>;

// A polynomial over atoms, simplified and interned as it is built: two words to copy, and `==` is identity. Unequal
// Dims may still have equal values, since the simplifier is sound but not complete. Safe to use from any thread.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor): numbers are Dims
  // A size that is known only at run time.
  static Dim symbol(const std::string& name, Bounds bounds = {0, kMaxExtent});
  // A position that runs from 0 to extent - 1. One whose extent is 1 is the constant 0.
  static Dim index(int id, Dim extent);

  bool is_constant() const { return polynomial_ == nullptr; }
  std::optional<int64_t> constant() const { return is_constant() ? std::optional(constant_) : std::nullopt; }
  // Only for a constant.
  int64_t value() const;

  // The whole is offset() plus the sum of terms().
  int64_t offset() const { return constant_; }
  std::span<const Term> terms() const;
  // The atom, if the whole is exactly one.
  const Atom* as_atom() const;

  Bounds bounds() const;
  bool has_index() const;
  bool uses_index(int id) const;
  uint64_t hash() const;
  std::string str() const;

  // Fails if a symbol has no value, or on overflow. `indices` is by id.
  int64_t evaluate(const SymbolValues& symbols, std::span<const int64_t> indices = {}) const;

  bool operator==(const Dim&) const = default;

 private:
  friend struct Interner;
  Dim(const Polynomial* polynomial, int64_t constant) : polynomial_(polynomial), constant_(constant) {}
  const Polynomial* polynomial_ = nullptr;
  int64_t constant_ = 0;
};

enum class AtomKind : uint8_t { kSymbol, kIndex, kFloorDiv, kMod, kMin, kMax };

struct Atom {
  AtomKind kind = AtomKind::kSymbol;
  std::string name;  // of a symbol
  int id = 0;        // of an index
  Dim left;          // the first operand, or an index's extent
  Dim right;
  Bounds bounds;
  bool has_index = false;
  uint64_t hash = 0;
};

// A coefficient times a product of atoms, which may repeat.
struct Term {
  int64_t coefficient = 0;
  std::vector<const Atom*> atoms;
  bool operator==(const Term&) const = default;
};

Dim to_dim(const Atom* atom);
Dim to_dim(const Term& term);

Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator-(Dim a);
Dim operator*(Dim a, Dim b);

// These round towards minus infinity. The simplifier takes it that a divisor isn't 0: that happens only for an empty
// tensor, where no element is ever read.
Dim floor_div(Dim a, Dim b);
Dim ceil_div(Dim a, Dim b);
Dim mod(Dim a, Dim b);
Dim min(Dim a, Dim b);
Dim max(Dim a, Dim b);

// The quotient, if `b` divides `a` as a polynomial.
std::optional<Dim> exact_div(Dim a, Dim b);

// True only if it holds for every value of the symbols and indices.
bool provably_le(Dim a, Dim b);
inline bool provably_lt(Dim a, Dim b) { return provably_le(a + 1, b); }

// An expression free of indices that bounds `dim` over all values of its indices, if one can be found.
std::optional<Dim> highest_over_indices(Dim dim);

// Replaces, all at once, each symbol or index for which `replacement` gives a value.
Dim substitute(Dim dim, const std::function<std::optional<Dim>(const Atom&)>& replacement);
// Replaces index i by values[i], for each i that `values` has.
Dim substitute_indices(Dim dim, std::span<const Dim> values);

// Calls `visitor` for each symbol and index that the value depends on, maybe more than once.
void for_each_variable(Dim dim, const std::function<void(const Atom&)>& visitor);

}  // namespace braze

template <>
struct std::hash<braze::Dim> {
  size_t operator()(const braze::Dim& dim) const { return dim.hash(); }
};

template <>
struct fmt::formatter<braze::Dim> {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  static auto format(const braze::Dim& dim, fmt::format_context& context) {
    // With clang, fmt::format_to doesn't link to an fmt 9 that g++ built.
    const std::string text = dim.str();
    return std::copy(text.begin(), text.end(), context.out());
  }
};
