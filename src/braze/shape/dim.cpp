#include "braze/shape/dim.h"

#include <algorithm>

#include "braze/shape/interner.h"
#include "braze/support/arithmetic.h"
#include "braze/support/hash.h"
#include "braze/support/text.h"

namespace braze {
namespace {

bool is_variable(const Atom& atom) { return atom.kind == AtomKind::kSymbol || atom.kind == AtomKind::kIndex; }

std::string operand_text(Dim dim) {
  const bool bare = dim.is_constant() || (dim.as_atom() != nullptr && is_variable(*dim.as_atom()));
  return bare ? dim.str() : "(" + dim.str() + ")";
}

std::string atom_text(const Atom& atom, bool alone) {
  switch (atom.kind) {
    case AtomKind::kSymbol: {
      const bool is_word = atom.name.find_first_of(" +-*/%(),") == std::string::npos;
      return is_word || alone ? printable(atom.name) : in_quotes(atom.name);
    }
    case AtomKind::kIndex:
      return fmt::format("i{}", atom.id);
    case AtomKind::kMin:
    case AtomKind::kMax:
      return fmt::format("{}({}, {})", atom.kind == AtomKind::kMin ? "min" : "max", atom.left, atom.right);
    default: {
      const char* sign = atom.kind == AtomKind::kMod ? " % " : " // ";
      const std::string text = operand_text(atom.left) + sign + operand_text(atom.right);
      return alone ? text : "(" + text + ")";
    }
  }
}

int64_t evaluate_atom(const Atom& atom, const SymbolValues& symbols, std::span<const int64_t> indices) {
  if (atom.kind == AtomKind::kSymbol) {
    const auto found = symbols.find(atom.name);
    if (found == symbols.end()) fail("the dimension {} has no value", in_quotes(atom.name));
    return found->second;
  }
  if (atom.kind == AtomKind::kIndex) {
    BRAZE_ASSERT(atom.id < std::ssize(indices));
    return indices[static_cast<size_t>(atom.id)];
  }
  return rebuild(atom.kind, atom.left.evaluate(symbols, indices), atom.right.evaluate(symbols, indices)).value();
}

}  // namespace

Dim Dim::symbol(const std::string& name, Bounds bounds) {
  return Interner::atom({.kind = AtomKind::kSymbol, .name = name, .bounds = bounds});
}

Dim Dim::index(int id, Dim extent) {
  BRAZE_ASSERT(!extent.has_index());
  const Bounds bounds = Bounds{0, std::max<int64_t>(extent.bounds().max, 0)} + Bounds{0, -1};
  return Interner::atom({.kind = AtomKind::kIndex, .id = id, .left = extent, .bounds = bounds});
}

int64_t Dim::value() const {
  if (!is_constant()) internal_error("{} was taken for a constant", *this);
  return constant_;
}

std::span<const Term> Dim::terms() const { return is_constant() ? std::span<const Term>() : polynomial_->terms; }

const Atom* Dim::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.atoms.size() == 1 ? term.atoms.front() : nullptr;
}

Bounds Dim::bounds() const {
  return is_constant() ? Bounds{constant_, constant_} : polynomial_->bounds + Bounds{constant_, constant_};
}

bool Dim::has_index() const { return !is_constant() && polynomial_->has_index; }

bool Dim::uses_index(int id) const {
  for (const Term& term : terms()) {
    for (const Atom* atom : term.atoms) {
      if (!atom->has_index) continue;
      if (atom->kind == AtomKind::kIndex ? atom->id == id : atom->left.uses_index(id) || atom->right.uses_index(id)) {
        return true;
      }
    }
  }
  return false;
}

uint64_t Dim::hash() const {
  return hash_combine(is_constant() ? 1 : polynomial_->hash, static_cast<uint64_t>(constant_));
}

std::string Dim::str() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    std::string digits = std::to_string(coefficient);
    if (coefficient < 0) digits.erase(0, 1);
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    if (text.empty() && coefficient < 0) text += '-';
    text += factors.empty() ? digits : digits == "1" ? factors : digits + "*" + factors;
  };
  for (const Term& term : terms()) {
    append(term.coefficient, join(term.atoms, "*", [&](const Atom* a) { return atom_text(*a, as_atom() != nullptr); }));
  }
  if (constant_ != 0 || is_constant()) append(constant_, "");
  return text;
}

int64_t Dim::evaluate(const SymbolValues& symbols, std::span<const int64_t> indices) const {
  int64_t total = constant_;
  for (const Term& term : terms()) {
    int64_t value = term.coefficient;
    for (const Atom* atom : term.atoms) value = checked_multiply(value, evaluate_atom(*atom, symbols, indices));
    total = checked_add(total, value);
  }
  return total;
}

Dim to_dim(const Atom* atom) { return Interner::sum({{1, {atom}}}, 0); }
Dim to_dim(const Term& term) { return Interner::sum({term}, 0); }

Dim operator+(Dim a, Dim b) {
  const int64_t offset = checked_add(a.offset(), b.offset());
  if (a.is_constant() || b.is_constant()) return Interner::with_offset(a.is_constant() ? b : a, offset);
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Interner::sum(std::move(terms), offset);
}

Dim operator-(Dim a) { return a * -1; }
Dim operator-(Dim a, Dim b) { return a + -b; }

Dim operator*(Dim a, Dim b) {
  const int64_t offset = checked_multiply(a.offset(), b.offset());
  if (a == 0 || b == 0 || (a.is_constant() && b.is_constant())) return offset;
  if (a == 1 || b == 1) return a == 1 ? b : a;
  check_complexity(a.terms().size() * b.terms().size(), 0);
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    if (b.offset() != 0) terms.push_back({checked_multiply(x.coefficient, b.offset()), x.atoms});
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(Term{checked_multiply(x.coefficient, y.coefficient), x.atoms});
      term.atoms.insert(term.atoms.end(), y.atoms.begin(), y.atoms.end());
    }
  }
  for (const Term& y : b.terms()) {
    if (a.offset() != 0) terms.push_back({checked_multiply(y.coefficient, a.offset()), y.atoms});
  }
  return Interner::sum(std::move(terms), offset);
}

Dim rebuild(AtomKind kind, Dim left, Dim right) {
  switch (kind) {
    case AtomKind::kFloorDiv:
      return floor_div(left, right);
    case AtomKind::kMod:
      return mod(left, right);
    case AtomKind::kMin:
      return min(left, right);
    case AtomKind::kMax:
      return max(left, right);
    default:
      internal_error("a variable has no operands");
  }
}

Dim substitute(Dim dim, const std::function<std::optional<Dim>(const Atom&)>& replacement) {
  if (dim.is_constant()) return dim;
  const auto replace = [&](const Atom* atom) {
    if (is_variable(*atom)) {
      const std::optional<Dim> value = replacement(*atom);
      return value ? *value : to_dim(atom);
    }
    const Dim left = substitute(atom->left, replacement);
    const Dim right = substitute(atom->right, replacement);
    return left == atom->left && right == atom->right ? to_dim(atom) : rebuild(atom->kind, left, right);
  };
  std::vector<Term> terms;
  int64_t offset = dim.offset();
  for (const Term& term : dim.terms()) {
    Dim value = term.coefficient;
    for (const Atom* atom : term.atoms) value = value * replace(atom);
    terms.insert(terms.end(), value.terms().begin(), value.terms().end());
    offset = checked_add(offset, value.offset());
  }
  return Interner::sum(std::move(terms), offset);
}

Dim substitute_indices(Dim dim, std::span<const Dim> values) {
  if (!dim.has_index()) return dim;
  return substitute(dim, [&](const Atom& atom) -> std::optional<Dim> {
    if (atom.kind != AtomKind::kIndex || atom.id >= std::ssize(values)) return std::nullopt;
    return values[static_cast<size_t>(atom.id)];
  });
}

void for_each_variable(Dim dim, const std::function<void(const Atom&)>& visitor) {
  for (const Term& term : dim.terms()) {
    for (const Atom* atom : term.atoms) {
      if (is_variable(*atom)) {
        visitor(*atom);
      } else {
        for_each_variable(atom->left, visitor);
        for_each_variable(atom->right, visitor);
      }
    }
  }
}

}  // namespace braze
