// The Graph: pure tensor values in SSA form, over a small set of ops. Frontends decompose everything else.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "braze/graph/constant.h"
#include "braze/graph/elementwise.h"
#include "braze/graph/weight_format.h"
#include "braze/shape/shape.h"

namespace braze {

// A node has one result, so this names both.
using ValueId = int32_t;

// In the ops below, index i of an expression is the position on axis i of the result.

// The entry of Graph::inputs with this position.
struct InputOp {
  int position = 0;
  bool operator==(const InputOp&) const = default;
};

struct ConstantOp {
  ConstantPtr data;
  bool operator==(const ConstantOp&) const = default;
};

// Each element is an integer expression of its position and the symbols: a range, an extent, a causal mask.
struct IotaOp {
  Dim value;
  bool operator==(const IotaOp&) const = default;
};

// The operands have the result's shape: broadcasting is a view.
struct ElementwiseOp {
  Function function = Function::kAdd;
  bool operator==(const ElementwiseOp&) const = default;
};

// result[i] = operand[map(i)]: any chain of reshapes, transposes, slices and broadcasts.
struct ViewOp {
  Index map;
  bool operator==(const ViewOp&) const = default;
};

// Folds the last axis away.
struct ReduceOp {
  Reduction reduction = Reduction::kSum;
  bool operator==(const ReduceOp&) const = default;
};

// The inclusive running fold along the last axis.
struct ScanOp {
  Reduction reduction = Reduction::kSum;
  bool operator==(const ScanOp&) const = default;
};

struct ConcatOp {
  int axis = 0;
  bool operator==(const ConcatOp&) const = default;
};

// Whether an index below 0 counts from the end, as in NumPy, or is out of range, as in an embedding.
enum class NegativeIndex : uint8_t { kFromEnd, kError };

// Operands: the data, then one index tensor of the result's shape for each of `axes`. A view, but for those axes,
// where the position is read from the index tensor (and `map` holds 0). An index out of range is an error at run time.
struct GatherOp {
  std::vector<int> axes;
  Index map;
  NegativeIndex negative = NegativeIndex::kFromEnd;
  bool operator==(const GatherOp&) const = default;
};

// Operands: data [R, ...], indices [U], updates [U, ...]. The data with row indices[u] replaced by updates[u]. Indices
// are read as a gather's are, and of two equal ones the later wins.
struct ScatterOp {
  NegativeIndex negative = NegativeIndex::kFromEnd;
  bool operator==(const ScatterOp&) const = default;
};

// [batch..., M, K] x [batch..., K, N], with one batch shape and one type.
struct MatMulOp {
  bool operator==(const MatMulOp&) const = default;
};

// A quantized weight, [N, K] of a float type. Operands, which depend only on constants: codes u8[N, K], scales [N, G],
// and unless the format has none, zeros [N, G].
//
// Once packed, it is read only as a matmul's right operand, transposed. Its operands are then constants in the form of
// support/packed_layout.h, its group is 16, 32, 64 or a multiple of a slab, and if it is of a 16-bit type, so are its
// scales.
struct DequantizeOp {
  WeightFormat format;
  bool is_packed = false;
  bool operator==(const DequantizeOp&) const = default;
};

// One step of what attention does to its scores. Operand 0 is the raw product q.k, 1 to E are the attention's E extra
// operands, and the results of earlier steps follow.
struct ScoreStep {
  Function function = Function::kAdd;
  DType dtype = DType::kF32;
  std::vector<int> operands;
  bool operator==(const ScoreStep&) const = default;
};

// The rows of attention that give zeros where a plain softmax gives NaN.
enum class ZeroedRows : uint8_t {
  kNone,
  kMasked,  // those whose scores are all -inf
  kNan,     // those too, and those with a score of NaN or +inf
};

// softmax(score(q k^T)) v. Operands: q [batch..., M, D], k [batch..., N, D], v [batch..., N, E], and then the extra
// operands of the score steps (scales, masks, biases), each [batch..., M, N].
struct AttentionOp {
  std::vector<ScoreStep> score;
  ZeroedRows zeroed_rows = ZeroedRows::kNone;
  // Whether q and k have less range than in the source, and some rows are zeroed. An infinite product may then be an
  // overflow that the source doesn't have, so it never leads to zeros.
  bool is_narrowed = false;
  bool operator==(const AttentionOp&) const = default;
};

// The keys and values that one attention layer keeps between runs.
struct CacheSpec {
  int index = 0;          // among the model's caches. A run may use each only once
  int64_t sequences = 1;  // that it has room for
  int64_t capacity = 0;   // in tokens, for each sequence
  int64_t window = 0;     // a token sees this many, itself included. 0: all that came before it
  double scale = 1;       // of q.k
  bool operator==(const CacheSpec&) const = default;
};

std::string to_string(const CacheSpec& cache);

// Causal attention of new tokens over a cache, to which it first adds their keys and values: the one op with an effect.
// Operands: q [B, H, T, D]; k and v [B, G, T, D], where each of the G heads serves H / G neighbouring heads of q; and
// places, an input of i32 [B, 2]. A row of places says which of the cache's sequences that row continues, and how many
// tokens it holds so far. B or T is 1. The result has q's shape, and the cache is stored in the result's type.
struct CachedAttentionOp {
  CacheSpec cache;
  bool operator==(const CachedAttentionOp&) const = default;
};

using Op = std::variant<InputOp, ConstantOp, IotaOp, ElementwiseOp, ViewOp, ReduceOp, ScanOp, ConcatOp, GatherOp,
                        ScatterOp, MatMulOp, AttentionOp, DequantizeOp, CachedAttentionOp>;

// Positions in Graph::sources, sorted and unique.
using Origins = std::vector<int32_t>;
Origins merge_origins(const Origins& a, const Origins& b);

// What a pass has recognised a node to be the result of. It names launches, and tells backends what they may offer.
enum class Idiom : uint8_t { kNone, kLayerNorm, kRmsNorm, kSoftmax };
std::string_view name_of(Idiom idiom);

struct Node {
  Op op;
  std::vector<ValueId> operands;
  TensorType type;
  Origins origins;
  Idiom idiom = Idiom::kNone;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(op);
  }
  // How many of its first operands are matrices to multiply.
  size_t matrix_operands() const { return is<MatMulOp>() ? 2 : is<AttentionOp>() ? 3 : 0; }
  // Whether its result is sums of products, which a kernel accumulates and an epilogue finishes.
  bool multiplies_matrices() const { return matrix_operands() > 0 || is<CachedAttentionOp>(); }
  bool applies(Function function) const { return is<ElementwiseOp>() && as<ElementwiseOp>()->function == function; }
};

// A node of the user's model.
struct SourceNode {
  std::string name;
  std::string op_type;
  std::string scope;          // the module path that the exporter recorded, if any
  std::string exported_name;  // what the file calls it, if that isn't `name`

  // "node '/encoder/Add' (Add)"
  std::string describe() const;
};

struct GraphPort {
  std::string name;
  ValueId value = 0;
  std::vector<std::string> axis_names;  // of an input: the symbol that the model gave each axis, or empty
};

// One entry point of a model. Entry points share weights by sharing Constants.
struct Graph {
  std::deque<Node> nodes;  // operands come before their users; references survive appending
  std::vector<GraphPort> inputs;
  std::vector<GraphPort> outputs;
  std::vector<SymbolInfo> symbols;
  std::vector<ShapeCheck> checks;
  std::vector<SourceNode> sources;

  const Node& operator[](ValueId value) const { return nodes[static_cast<size_t>(value)]; }
  ValueId size() const { return static_cast<ValueId>(nodes.size()); }
  // Names the last of `origins`, for a message.
  std::string describe(const Origins& origins) const;
};

// For each value, the nodes that read it, once for each operand.
std::vector<std::vector<ValueId>> users_of(const Graph& graph);

// One element of a value. The index may be in any variables.
struct Element {
  ValueId value = 0;
  Index index;
  bool operator==(const Element&) const = default;
};

// The element that is really read, once views are seen through.
Element through_views(const Graph& graph, Element element);
// The same for an operand of an elementwise node.
Element operand_element(const Graph& graph, const Element& of, size_t operand);
// The same for a concat, if `index` provably stays within one of its parts.
std::optional<Element> concat_part(const Graph& graph, const Node& concat, Index index);
ValueId base_of(const Graph& graph, ValueId value);
// Whether `value` has all the elements of its base, in their order.
bool is_reshape(const Graph& graph, ValueId value);
// The number that every element is, if `value` is a scalar constant or a broadcast of one.
std::optional<double> uniform_value(const Graph& graph, ValueId value);

// Throws an InternalError that names the node if the graph breaks a rule of this file.
void verify(const Graph& graph);

// "add", "view", "reduce_sum"
std::string op_name(const Op& op);
// One line a node.
std::string to_text(const Graph& graph);

}  // namespace braze
