// Graph in, regions out.
#pragma once

#include <string>
#include <vector>

#include "braze/fusion/region.h"

namespace braze {

struct PagedKv {
  int index = 0;                  // among the model's
  std::optional<int64_t> window;  // the tokens that a query sees, its own included, if not all before it
};

// A tensor that exists in memory.
struct Storage {
  TensorType type;
  int input = -1;   // its position, if it is one of the graph's inputs
  int output = -1;  // likewise
  ConstantPtr weight;
  std::optional<PagedKv> cache;
};

struct FusedGraph {
  std::vector<Storage> storages;
  std::vector<BoundRegion> regions;   // in an order that they can run in
  std::vector<std::string> refusals;  // why each thing that wasn't fused couldn't be
};

// Less than all is for tests and benchmarks. With none, every computed value is stored.
enum class Fusion : uint8_t { kNone, kVertical, kAll };

// Vertical fusion: producers with their consumers. Needs a graph that has been through the passes.
FusedGraph fuse(const Graph& graph, Fusion fusion = Fusion::kAll);

// A pointwise region that alone reads a matmul's result, columns 2n and 2n + 1 for its element n, becomes that matmul's
// epilogue.
FusedGraph pair_columns(const Graph& graph, FusedGraph fused);

// A sum over each head of q, k or v, with what follows from it, becomes part of the paged attention that alone reads
// it. Only a GPU's kernels take such a region.
FusedGraph add_head_norms(const Graph& graph, FusedGraph fused);

constexpr int64_t kMostPrologueRows = 8;

// A row reduction or a pointwise region becomes the prologue of a matmul on a weight, if that is the first to read its
// results, takes one as its left operand, and has at most kMostPrologueRows rows or is grouped. `few_rows` is a size
// that the caller knows to be no more than that.
FusedGraph add_prologues(const Graph& graph, FusedGraph fused, Dim few_rows);

// Horizontal fusion: regions that are small at this shape, and independent, share launches. The result is
// right for every shape.
FusedGraph fuse_horizontally(const Graph& graph, const FusedGraph& fused, const SymbolValues& typical);

std::string to_text(const FusedGraph& fused);

}  // namespace braze
