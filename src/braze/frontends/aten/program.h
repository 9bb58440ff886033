// A graph of PyTorch's ATen operators, as the torch.compile backend traces it: functional, and with PyTorch's own type
// for every result.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "braze/graph/graph.h"

namespace braze::aten {

// The results of all the nodes are numbered in order.
struct ResultId {
  size_t number = 0;
};

// None, a bool, an int, a float, a str, a tensor, the data of a constant, or a list.
struct Argument {
  std::variant<std::monostate, bool, Dim, double, std::string, ResultId, ConstantPtr, std::vector<Argument>> value;
};

// Its source's op_type is an overload, such as "add.Tensor", or else "input" or "constant".
struct Node {
  SourceNode source;
  std::map<std::string, Argument, std::less<>> arguments;  // by the schema's names, defaults included
  std::vector<TensorType> results;
};

struct Program {
  std::vector<SymbolInfo> symbols;
  std::vector<Node> nodes;
  std::vector<std::pair<std::string, ResultId>> outputs;
};

}  // namespace braze::aten
