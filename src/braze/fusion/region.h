// A region: the work of one launch, as scalar programs over an index space. It names no graph value and no tensor, so
// regions that do the same work are equal, whichever layer they come from.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "braze/graph/graph.h"

namespace braze {

// Expressions below are in the domain's indices, and in those that CheckIndex defines. Offsets are in elements.
// A guard is an optional last operand, a bool: where it is false nothing is read, and the result is 0.

struct Load {  // operands: [guard]
  int buffer = 0;
  Dim offset;
};

struct Literal {
  double real = 0;
  int64_t integer = 0;  // also of a bool
};

struct Position {  // operands: [guard]
  Dim value;
};

// Whether `value` is below 0.
struct IsNegative {  // operands: [guard]
  Dim value;
};

struct Apply {
  Function function = Function::kAdd;
};

// Defines index `variable` as its operand. Its result is whether that is in range; if not, it reports a fault. All that
// uses the variable is guarded by it.
struct CheckIndex {  // operands: index, [guard]
  int variable = 0;
  Dim extent;
  int site = 0;  // in Region::fault_sites
  NegativeIndex negative = NegativeIndex::kFromEnd;
};

// Of its operand, over index 1: over the whole row, or in a scan up to this column.
struct Fold {
  Reduction reduction = Reduction::kSum;
};

// What the anchor has accumulated: an element of a matmul or of attention, or in a score program q.k.
struct Accumulated {
  int part = 0;  // which of the point's products: see Region::products_per_point
};

struct Store {  // operands: value, [guard]
  int buffer = 0;
  Dim offset;
  bool once_per_row = false;
  bool keeps_greatest = false;  // of all that points store there, and what was there before. Only this has a guard
};

struct Instruction {
  std::variant<Load, Literal, Position, IsNegative, Apply, CheckIndex, Fold, Accumulated, Store> op;
  // A 16-bit float only for a load, a store or a cast that rounds. The value itself is of its compute_type.
  DType dtype = DType::kF32;
  std::vector<int> operands;  // earlier instructions
  Origins origins;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(op);
  }
  bool applies(Function function) const { return is<Apply>() && as<Apply>()->function == function; }
  // Its offset or value, if it has one.
  const Dim* expression() const;
  Dim* expression() { return const_cast<Dim*>(std::as_const(*this).expression()); }
};

using ScalarProgram = std::vector<Instruction>;

// CheckIndex variables are numbered from here, clear of every domain.
constexpr int kFirstCheckedVariable = 4;

// Anchor      domain                  the rest
// kPointwise  [elements]
// kReduce     [rows, columns]
// kScan       [rows, columns]
// kMatMul     [batch, M, N]           matrices: left [M, depth], right [depth, N]
// kAttention  [batch, queries, E]     matrices: q [queries, depth], k [keys, depth], v [keys, E]; score
// kPack       none                    members, of the first three kinds
// kCachedAttention [B * H, T, D]      matrices: the cache; cache; new_tokens
// kScatter    [updates]               its one store keeps the greatest, in a vector that starts as 0, 1, 2, ...
enum class Anchor : uint8_t { kPointwise, kReduce, kScan, kMatMul, kAttention, kPack, kCachedAttention, kScatter };

// An operand of a matmul or of attention. In a matmul, `base` is affine in the batch index too.
struct Matrix {
  int buffer = 0;
  Dim base;  // in terms of index 0, the batch
  Dim row_stride;
  Dim column_stride;
};

struct RegionBuffer {
  TensorType type;
  bool is_written = false;
  bool is_weight = false;
  bool is_internal = false;  // nothing outside the region uses it, so it need not be stored. These come last
  bool is_state = false;     // a cache, which is both read and written
};

// A quantized right operand, as a packed DequantizeOp describes it. The buffer of its Matrix holds the codes.
struct PackedWeight {
  WeightFormat format;
  int scales = 0;
  int zeros = -1;  // if the format has any
};

// As CachedAttentionOp describes it. The buffer is [sequences, 2, key_heads, capacity, D].
struct RegionCache {
  CacheSpec spec;  // its index is 0
  int places = 0;  // a buffer
  int64_t heads = 0;
  int64_t key_heads = 0;
};

struct IndexSite {
  std::string what;
  Dim extent;
  int input = -1;  // the graph input that the index is read from, if it is
  int id = 0;      // among all the graph's sites
};

struct BoundRegion;

struct Region {
  Anchor anchor = Anchor::kPointwise;
  Shape domain;
  std::vector<RegionBuffer> buffers;
  ScalarProgram body;

  std::vector<Matrix> matrices;
  Dim depth;
  DType product_type = DType::kF32;  // what a backend may store the product in, if it can't finish the body too
  std::optional<PackedWeight> packed;
  // With 2, point n of a matmul's domain has the products of columns 2n and 2n + 1, as a gated activation needs.
  int products_per_point = 1;
  // None, or a row reduction with no fault sites whose one store is a matmul's left operand, an internal buffer. It has
  // this region's buffers.
  std::vector<Region> prologue;
  Dim keys;
  ScalarProgram score;  // over [batch, queries, keys]; its last instruction is the score
  ZeroedRows zeroed_rows = ZeroedRows::kNone;
  bool is_narrowed = false;  // as in AttentionOp

  // None depends on another. A pack's fault sites are theirs, one member after another.
  std::vector<BoundRegion> members;

  // These differ between regions that do the same work.
  std::string name;
  Origins anchor_origins;
  std::vector<IndexSite> fault_sites;

  // With a cache, `keys` is only the number to choose kernels for.
  std::optional<RegionCache> cache;
  // The step's q, k and v, each over [B * its heads, T, D]. A program's last instruction is its value.
  std::vector<ScalarProgram> new_tokens;

  DType matrix_type() const { return buffers[matrices.front().buffer].type.dtype; }
  // Of a matmul's right operand.
  Dim columns() const { return domain[2] * products_per_point; }
  // The least work that it takes.
  Dim flops() const;
  Dim bytes() const;
};

struct BoundRegion {
  Region region;
  std::vector<int> storages;  // for each of the region's buffers: a tensor of the graph, or a buffer of the pack
};

// The instructions that `roots` need, themselves included, in order. It doesn't look behind those marked in `given`,
// and leaves them out.
std::vector<int> needed_by(const ScalarProgram& program, const std::vector<int>& roots,
                           const std::vector<bool>& given = {});
std::vector<int> stores_of(const ScalarProgram& program);

// All that decides which kernels can run the region and what they compute.
std::string to_text(const Region& region);

}  // namespace braze
