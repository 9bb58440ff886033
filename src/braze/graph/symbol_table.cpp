#include "braze/graph/symbol_table.h"

#include <algorithm>

#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze {
namespace {

const Atom* as_symbol(Dim dim) {
  const Atom* atom = dim.as_atom();
  return atom != nullptr && atom->kind == AtomKind::kSymbol ? atom : nullptr;
}

std::string as_option(const std::string& name, Bounds bounds) {
  return bounds.min == bounds.max ? fmt::format("--dim {}={}", printable(name), bounds.min)
                                  : fmt::format("--dim {}={}:{}", printable(name), bounds.min, bounds.max);
}

}  // namespace

SymbolInfo* SymbolTable::find(const std::string& name) {
  const auto found = std::ranges::find(symbols_, name, &SymbolInfo::name);
  return found == symbols_.end() ? nullptr : &*found;
}

Dim SymbolTable::current(Dim stale) {
  return substitute(stale, [&](const Atom& symbol) { return dim(symbol.name); });
}

Dim SymbolTable::dim(const std::string& name) {
  if (const auto alias = aliases_.find(name); alias != aliases_.end()) return current(alias->second);
  if (const SymbolInfo* known = find(name)) return known->dim();
  SymbolInfo& symbol = symbols_.emplace_back(SymbolInfo{.name = name});
  if (const auto limit = limits_.find(name); limit != limits_.end()) {
    symbol.bounds = limit->second;
    symbol.min_reason = symbol.max_reason = "it was compiled with " + as_option(name, symbol.bounds);
  }
  return symbol.dim();
}

bool SymbolTable::learn_at_most(Dim left, Dim right, const std::string& reason) {
  const Dim slack = right - left;
  if (slack.terms().size() != 1) return false;
  const Term& term = slack.terms().front();
  const Atom* atom = as_symbol(to_dim(Term{1, term.atoms}));
  if (atom == nullptr || slack.bounds().min >= 0) return false;
  SymbolInfo& symbol = *find(atom->name);
  const bool caps = term.coefficient < 0;
  const int64_t sign = caps ? -1 : 1;
  const int64_t bound = checked_multiply(-sign, floor_divide(slack.offset(), checked_multiply(sign, term.coefficient)));
  const std::string limit = fmt::format("the dimension {} must be at {} {}, because {}", in_quotes(symbol.name),
                                        caps ? "most" : "least", bound, reason);
  if (const auto asked = limits_.find(symbol.name); caps && asked != limits_.end()) {
    fail("{}, but {} allows more. Lower it.", limit, as_option(symbol.name, asked->second));
  }
  if (bound < symbol.bounds.min || bound > symbol.bounds.max) {
    fail("no shape fits this model: {}, but {}", limit, caps ? symbol.min_reason : symbol.max_reason);
  }
  (caps ? symbol.bounds.max : symbol.bounds.min) = bound;
  (caps ? symbol.max_reason : symbol.min_reason) = reason;
  return true;
}

bool SymbolTable::learn_alias(Dim left, Dim right) {
  const Atom* symbol = as_symbol(left);
  if (symbol == nullptr || right.is_constant()) return false;
  bool circular = false;
  for_each_variable(right, [&](const Atom& atom) { circular |= atom.name == symbol->name; });
  // Of two names for one size, the one that the model gave first stays.
  const Atom* other = as_symbol(right);
  if (circular || (other != nullptr && find(other->name) > find(symbol->name))) return false;
  aliases_[symbol->name] = right;
  return true;
}

bool SymbolTable::learn(const ShapeCheck& check) {
  const Dim left = current(check.left);
  const Dim right = current(check.right);
  if (check.relation == ShapeCheck::Relation::kAtMost) return learn_at_most(left, right, check.reason);
  for (const auto& [clamped, plain] : {std::pair(left, right), std::pair(right, left)}) {
    const Atom* atom = clamped.as_atom();
    if (atom == nullptr || (atom->left != plain && atom->right != plain)) continue;
    const Dim other = atom->left == plain ? atom->right : atom->left;
    if (atom->kind == AtomKind::kMin) return learn_at_most(plain, other, check.reason);
    if (atom->kind == AtomKind::kMax) return learn_at_most(other, plain, check.reason);
  }
  return learn_alias(left, right) || learn_alias(right, left) || learn_at_most(left, right, check.reason) ||
         learn_at_most(right, left, check.reason);
}

void SymbolTable::add_checks_of_aliases(Graph& graph) {
  for (const SymbolInfo& symbol : symbols_) {
    if (!aliases_.contains(symbol.name)) continue;
    const Dim value = dim(symbol.name);
    const auto require = [&](Dim low, Dim high, const std::string& reason) {
      if (reason.empty() || provably_le(low, high)) return;
      graph.checks.push_back({ShapeCheck::Relation::kAtMost, low, high, reason});
    };
    require(symbol.bounds.min, value, symbol.min_reason);
    require(value, symbol.bounds.max, symbol.max_reason);
  }
}

Graph SymbolTable::settle(const std::function<Graph(SymbolTable&)>& import) {
  constexpr int kMaxRounds = 8;
  for (int round = 1;; ++round) {
    Graph graph = import(*this);
    for (const auto& [name, bounds] : limits_) {
      if (find(name) != nullptr) continue;
      const std::string names = join(symbols_, ", ", [](const SymbolInfo& s) { return in_quotes(s.name); });
      fail("{} names a dimension that the model doesn't have. It has {}.", as_option(name, bounds),
           names.empty() ? "no symbolic ones" : names);
    }
    add_checks_of_aliases(graph);
    bool learned = false;
    for (const ShapeCheck& check : graph.checks) {
      while (round < kMaxRounds && learn(check)) learned = true;
    }
    if (learned) continue;
    for (const SymbolInfo& symbol : symbols_) {
      if (!aliases_.contains(symbol.name)) graph.symbols.push_back(symbol);
    }
    return graph;
  }
}

Graph import_with_symbols(const DimLimits& limits, const std::function<Graph(SymbolTable&)>& import) {
  for (const auto& [name, bounds] : limits) {
    if (bounds.min < 0 || bounds.min > bounds.max || bounds.max > kMaxExtent) {
      fail("{} is not a range of sizes. Give NAME=MIN:MAX with 0 <= MIN <= MAX <= {}.", as_option(name, bounds),
           kMaxExtent);
    }
  }
  try {
    return SymbolTable(limits).settle(import);
  } catch (const UnsupportedError&) {
    throw;
  } catch (const Error&) {
    if (limits.empty()) throw;
    // If a --dim is to blame, the model without them says which.
    const Graph unlimited = SymbolTable(DimLimits()).settle(import);
    for (const SymbolInfo& symbol : unlimited.symbols) {
      const auto asked = limits.find(symbol.name);
      if (asked == limits.end()) continue;
      const bool is_high = asked->second.min > symbol.bounds.max;
      if (!is_high && asked->second.max >= symbol.bounds.min) continue;
      fail("the dimension {} must be at {} {}, because {}, so {} can't be met. Change it.", in_quotes(symbol.name),
           is_high ? "most" : "least", is_high ? symbol.bounds.max : symbol.bounds.min,
           is_high ? symbol.max_reason : symbol.min_reason, as_option(symbol.name, asked->second));
    }
    throw;
  }
}

}  // namespace braze
