// The symbols of a model being imported, and what importing it has shown about them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "braze/graph/graph.h"

namespace braze {

// The user's --dim options.
using DimLimits = std::map<std::string, Bounds>;

class SymbolTable {
 public:
  explicit SymbolTable(DimLimits limits) : limits_(std::move(limits)) {}

  // The extent of an input's axis that the model calls `name`: a symbol, a constant if it is pinned, or an expression
  // if it has turned out to follow from other symbols.
  Dim dim(const std::string& name);

 private:
  friend Graph import_with_symbols(const DimLimits& limits, const std::function<Graph(SymbolTable&)>& import);
  Graph settle(const std::function<Graph(SymbolTable&)>& import);
  bool learn(const ShapeCheck& check);
  bool learn_at_most(Dim left, Dim right, const std::string& reason);
  bool learn_alias(Dim left, Dim right);
  // The bounds of a symbol that became an alias must now hold for its expression.
  void add_checks_of_aliases(Graph& graph);
  // An expression from an earlier round, under what is known now.
  Dim current(Dim stale);
  SymbolInfo* find(const std::string& name);

  DimLimits limits_;
  std::vector<SymbolInfo> symbols_;
  std::map<std::string, Dim> aliases_;
};

// Calls `import` until its checks teach nothing new, and fills in the graph's symbols. A check such as
// min(seq, 512) == seq becomes the bound seq <= 512, under which the next round's shapes simplify. Weights are
// deferred, so a round is cheap. Fails if `limits` names a symbol that the model lacks.
Graph import_with_symbols(const DimLimits& limits, const std::function<Graph(SymbolTable&)>& import);

}  // namespace braze
