// The canonical form behind Dim, for the files that implement it.
#pragma once

#include <vector>

#include "braze/shape/dim.h"

namespace braze {

// Terms are sorted by falling degree and then by their atoms, so the first is the leading term of a division.
struct Polynomial {
  std::vector<Term> terms;
  Bounds bounds;
  uint64_t hash = 0;
  bool has_index = false;
  int64_t length = 0;  // atoms, if it were written out
  int depth = 0;       // of atoms within atoms
};

// Shared parts let an expression double with each node of a model, and all that walks one would double with it. So
// this throws an UnsupportedError past limits that are far above any real size or index.
void check_complexity(size_t terms, size_t degree, int64_t length = 0, int depth = 0);

// Interned values live as long as the process. Evaluating a Dim interns nothing, so a runtime's table doesn't grow.
struct Interner {
  // Merges like terms, and rejoins a quotient with its remainder.
  static Dim sum(std::vector<Term> terms, int64_t offset);
  // Exactly this atom, unless its bounds leave it one value. Its hash and has_index are filled in here.
  static Dim atom(Atom atom);
  static Dim with_offset(Dim dim, int64_t offset) { return {dim.polynomial_, offset}; }

 private:
  static Dim intern(std::vector<Term> terms, int64_t offset);
};

// Interval arithmetic that saturates.
Bounds operator+(Bounds a, Bounds b);
Bounds operator*(Bounds a, Bounds b);

// Whether 0 <= value < divisor wherever the divisor is positive.
bool provably_below(Dim value, Dim divisor);

// The atom's operation on other operands, simplified.
Dim rebuild(AtomKind kind, Dim left, Dim right);

}  // namespace braze
