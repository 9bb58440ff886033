// A region: the work of one launch, as scalar programs over an index space. It names no graph value and no tensor, so
// regions that do the same work are equal, whichever layer they come from.
#pragma once

#include <array>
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
  int part = 0;  // which of the point's products: see MatMul::products_per_point
};

struct Store {  // operands: value, [guard]
  int buffer = 0;
  Dim offset;
  bool once_per_row = false;
  bool keeps_greatest = false;  // of all that points store there, and what was there before
};

struct Instruction {
  std::variant<Load, Literal, Position, IsNegative, Apply, CheckIndex, Fold, Accumulated, Store> op;
  // A narrow float only for a load, a store or a cast that rounds. The value itself is of its compute_type.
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

struct IndexSite {
  std::string what;
  Dim extent;
  int input = -1;  // the graph input that the index is read from, if it is
  int id = 0;      // among all the graph's sites
};

struct Region;
struct BoundRegion;

// The kinds of region. Each comment starts with the kind's domain.

struct Pointwise {};  // [elements]
struct Reduce {};     // [rows, columns]
struct Scan {};       // [rows, columns]
struct Scatter {};    // [updates]. Its one store keeps the greatest, in a vector that starts as 0, 1, 2, ...

// [batch, M, N]
struct MatMul {
  Matrix left;   // [M, depth]
  Matrix right;  // [depth, N]
  Dim depth;
  DType product_type = DType::kF32;  // what a backend may store the product in, if it can't finish the body too
  std::optional<PackedWeight> packed;
  // With 2, point n of the domain has the products of columns 2n and 2n + 1, as a gated activation needs.
  int products_per_point = 1;
  // None, or a row reduction that reports no fault and stores the left operand, and perhaps more that this region
  // doesn't read. It has this region's buffers.
  std::vector<Region> prologue;
  // As in MatMulOp. N is then one group's, and `group_ends` is a buffer.
  int64_t groups = 0;
  int group_ends = -1;
  // A backend may set this. Each 16-bit element of both operands is then two E4M3s, neighbours along K.
  bool has_fp8_pairs = false;
};

// A score this low is a mask's: no product lifts it to where its weight is above 0.
constexpr double kHiddenScore = -1e30;

struct StoredOperands {
  Matrix q;  // [queries, depth]
  Matrix k;  // [keys, depth]
  Matrix v;  // [keys, E]
};

// As PagedKeys describes them. The numbers are buffers.
struct PagedOperands {
  int cache = 0;
  int kv_lengths = 0;
  int block_table = 0;
  DType dtype = DType::kF32;  // of the queries. The cache has this type too, or E4M3
  // The step's q, k and v, each over [its heads, tokens, depth].
  std::array<ScalarProgram, 3> new_tokens;
  // Each is empty, or over the same domain. Its sum over the depth is then the Accumulated of that program.
  std::array<ScalarProgram, 3> head_terms;
  // A backend sets the rest, for launches that follow one that has run those programs.
  int queries = -1;        // a workspace
  int tickets = -1;        // another, on a GPU: a counter that starts at 0
  int skipped_tokens = 0;  // other launches take the sequences that have at most so many in the step
};

// [batch, queries, E], as AttentionOp describes it. The value of each of its programs is the last instruction's.
struct Attention {
  std::variant<StoredOperands, PagedOperands> operands;
  std::optional<int> cu_seqlens;  // a buffer, if the keys are ragged or paged
  Dim depth;
  Dim keys;  // that a sequence has at most
  KeyBand band;
  ScalarProgram score;  // over [batch, queries, keys]
  ScalarProgram sink;   // over [batch], or empty
  ZeroedRows zeroed_rows = ZeroedRows::kNone;
  bool is_narrowed = false;
};

// [tokens, heads, E], as DeltaRuleOp describes it, with no body. The numbers are buffers.
struct DeltaRule {
  std::vector<int> operands;
  int result = 0;
  int snapshots = 0;  // f32[pages, heads, floats]
  int64_t page_tokens = 0;
  int64_t key_heads = 0;
  int64_t key_size = 0;
};

// [tokens, experts], as RouteOp describes it, with no body.
struct Route {
  int logits = 0;  // a buffer
  int result = 0;  // likewise
  int64_t choices = 0;
};

// No domain and no body: small regions that share a launch. Its fault sites are theirs, one member after another.
struct HorizontalFusion {
  std::vector<BoundRegion> members;  // each Pointwise, Reduce or Scan. None depends on another
};

struct Region {
  std::variant<Pointwise, Reduce, Scan, Scatter, MatMul, Attention, DeltaRule, Route, HorizontalFusion> kind;
  Shape domain;
  std::vector<RegionBuffer> buffers;
  ScalarProgram body;

  // These differ between regions that do the same work.
  std::string name;
  Origins anchor_origins;
  std::vector<IndexSite> fault_sites;

  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(kind);
  }
  // Null for another kind.
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
  // For code that is given only that kind. They throw for another.
  const MatMul& matmul() const { return std::get<MatMul>(kind); }
  MatMul& matmul() { return std::get<MatMul>(kind); }
  const Attention& attention() const { return std::get<Attention>(kind); }
  Attention& attention() { return std::get<Attention>(kind); }

  // Null unless it is a matmul that has one.
  const PackedWeight* packed() const;
  const Region* prologue() const;
  // Null unless it is attention over a KV cache.
  const PagedOperands* paged() const;
  // How many accumulators a point of the body reads.
  int products_per_point() const { return is<MatMul>() ? matmul().products_per_point : 1; }

  bool multiplies_matrices() const { return is<MatMul>() || is<Attention>(); }
  // Left and right; q, k and v; or the cache, as rows of one head. None for another kind.
  std::vector<Matrix> matrices() const;
  bool is_grouped() const { return is<MatMul>() && matmul().groups > 0; }
  // Of a matmul's right operand: those of all its groups.
  Dim weight_columns() const { return is_grouped() ? columns() * matmul().groups : columns(); }
  bool has_fp8_cache() const { return paged() != nullptr && buffers[paged()->cache].type.dtype == DType::kE4M3; }
  // Of a region that multiplies matrices.
  DType matrix_type() const {
    return paged() != nullptr ? paged()->dtype : buffers[matrices().at(0).buffer].type.dtype;
  }
  Dim depth() const { return is<MatMul>() ? matmul().depth : attention().depth; }
  Dim columns() const { return domain[2] * products_per_point(); }
  // Of attention: the sequences that share its queries, which is 1 with dense keys.
  Dim sequences() const { return attention().cu_seqlens ? buffers[*attention().cu_seqlens].type.shape[0] - 1 : 1; }

  // Every program that it runs: its body, its kind's own, and those of a prologue or of members.
  std::vector<const ScalarProgram*> programs() const;
  // The least work that it takes.
  Dim flops() const;
  Dim bytes() const;
};

inline const Origins& origins_of_result(const Region& region) {
  return region.body.empty() ? region.anchor_origins : region.body.back().origins;
}

struct BoundRegion {
  Region region;
  std::vector<int> storages;  // for each of the region's buffers: a tensor of the graph, or a buffer of its parent
};

// The instructions that `roots` need, themselves included, in order. It doesn't look behind those marked in `given`,
// and leaves them out.
std::vector<int> needed_by(const ScalarProgram& program, const std::vector<int>& roots,
                           const std::vector<bool>& given = {});
std::vector<int> stores_of(const ScalarProgram& program);

// All that decides which kernels can run the region and what they compute.
std::string to_text(const Region& region);

}  // namespace braze
