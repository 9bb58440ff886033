#include "braze/shape/intricacy.h"

#include <algorithm>

namespace braze {
namespace {

constexpr int kMaxIndexAtoms = 128;

bool exhausts(Dim dim, int& budget) {
  for (const Term& term : dim.terms()) {
    for (const Atom* atom : term.atoms) {
      if (!atom->has_index) continue;
      --budget;
      if (budget < 0 || exhausts(atom->left, budget) || exhausts(atom->right, budget)) return true;
    }
  }
  return false;
}

}  // namespace

bool is_intricate(Dim dim) {
  int budget = kMaxIndexAtoms;
  return exhausts(dim, budget);
}

bool is_intricate(std::span<const Dim> index) {
  return std::ranges::any_of(index, [](Dim position) { return is_intricate(position); });
}

}  // namespace braze
