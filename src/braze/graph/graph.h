// The Graph: pure tensor values in SSA form, over a small set of ops. Frontends decompose everything else.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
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

// Whether an index below 0 counts from the end, as in NumPy, or is out of range, as in an embedding. An index that
// Braze itself makes is never out of range, so kernels clamp it, and need no branch.
enum class NegativeIndex : uint8_t { kFromEnd, kError, kNever };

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
//
// A grouped one is [M, K] x [K, G * N] -> [M, N], and has a third operand: ends i32[G], which rise to M. The rows from
// ends[g - 1] up to ends[g] meet the columns from g * N on. N is a multiple of kStripChannels.
struct MatMulOp {
  int64_t groups = 0;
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

// The keys that a query sees: from `before` behind its own position to `after` ahead of it, where the last query is at
// the last key. Causal attention has an `after` of 0, and a sliding window of w tokens also a `before` of w - 1.
struct KeyBand {
  std::optional<Dim> before;
  std::optional<Dim> after;
  bool operator==(const KeyBand&) const = default;
};

// ", keys from 99 before to 0 after", or nothing.
std::string to_string(const KeyBand& band);

// Where attention finds a query's keys and values. Each comment starts with the operands, and then has N, the extent of
// the scores' last axis. A key's index along that axis is its position in its own sequence.

// q [batch..., M, D], k [batch..., N, D], v [batch..., N, E].
struct DenseKeys {
  bool operator==(const DenseKeys&) const = default;
};

// q and k [H, T, D], v [H, T, E], cu_seqlens i32 [S + 1]. N is T. The T tokens are S sequences end to end, and sequence
// s has those from cu_seqlens[s] up to cu_seqlens[s + 1], which runs from 0 to T.
struct RaggedKeys {
  bool operator==(const RaggedKeys&) const = default;
};

// q [H, T, D], k and v [G, T, D], cu_seqlens, kv_lengths i32 [S], block_table i32 [S, B]. N is B * page_tokens. The
// tokens are as with RaggedKeys, and every sequence has one at least. They are the last of its kv_lengths[s], and the
// others are in a KV cache of [pages, 2, G, page_tokens, D], on the pages in row s of the table. Each of the G heads
// serves H / G neighbouring heads of q.
//
// This is the one op with an effect: it first stores k and v in the cache, in the result's type, and may overwrite the
// rest of a sequence's last page. It follows no entry of the table for a page that has no key within the band.
struct PagedKeys {
  int cache = 0;  // among the model's. A run may use each only once
  Dim pages;
  int64_t page_tokens = 0;
  bool is_fp8 = false;  // the cache holds E4M3's codes, in place of the result's type
  bool operator==(const PagedKeys&) const = default;
};

// softmax(score(q k^T)) v. Operands: those of its keys, of which the integers are inputs; the sinks, if it has any; and
// the extra operands of the score steps (scales, masks, biases), each [batch..., M, N].
struct AttentionOp {
  std::vector<ScoreStep> score;
  ZeroedRows zeroed_rows = ZeroedRows::kNone;
  // Whether q and k have less range than in the source, and some rows are zeroed. An infinite product may then be an
  // overflow that the source doesn't have, so it never leads to zeros.
  bool is_narrowed = false;
  KeyBand band;
  std::variant<DenseKeys, RaggedKeys, PagedKeys> keys;
  // A sink, [batch..., 1, 1], is one more score in each of its head's rows, whose value is zeros.
  bool has_sinks = false;

  const PagedKeys* paged() const { return std::get_if<PagedKeys>(&keys); }
  // The positions of operands.
  size_t sinks() const { return paged() != nullptr ? 6 : std::holds_alternative<RaggedKeys>(keys) ? 4 : 3; }
  size_t first_extra() const { return sinks() + (has_sinks ? 1 : 0); }
  bool operator==(const AttentionOp&) const = default;
};

// Gated DeltaNet's recurrence (Yang et al., 2024), over a step as PagedKeys has it. Operands: mixed [T, C], taps
// f32[C, width], log_decays and rates [T, H], cu_seqlens, kv_lengths and block_table. The result is [T, H, E].
//
// A causal convolution of each channel, and then SiLU, gives q and k [G, D] and v [H, E], side by side. q and k are
// made unit vectors, and each of their G heads serves H / G neighbouring heads of v. A head's state S [D, E] starts as
// zeros, and for each token: S *= exp(log_decay); S += k^T rate (v - k S); result = q S / sqrt(D).
//
// Like paged attention it has an effect: each page holds a snapshot of S and of the convolution's window, as they were
// after the last token that was put on that page. A sequence can only go on from there.
struct DeltaRuleOp {
  int cache = 0;
  Dim pages;
  int64_t page_tokens = 0;
  int64_t key_heads = 0;
  int64_t key_size = 0;
  bool operator==(const DeltaRuleOp&) const = default;
};

// A mixture's routing, from logits [T, experts]. Each token chooses its greatest, the first of equals first, where a
// NaN counts as -inf. Then the T * choices are sorted by expert, and otherwise stay in order.
//
// The result is one vector of i32: where each expert's choices end, as a grouped matmul wants, and then these parts.
struct RouteOp {
  enum Part : uint8_t { kChosen, kSlots, kSortedTokens, kSortedExperts, kParts };  // a slot is where a choice goes
  int64_t experts = 0;
  int64_t choices = 0;

  Dim start_of(Part part, Dim tokens) const { return tokens * (choices * part) + experts; }
  bool operator==(const RouteOp&) const = default;
};

using Op = std::variant<InputOp, ConstantOp, IotaOp, ElementwiseOp, ViewOp, ReduceOp, ScanOp, ConcatOp, GatherOp,
                        ScatterOp, MatMulOp, AttentionOp, DequantizeOp, DeltaRuleOp, RouteOp>;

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
  // How many of its first operands are matrices in memory. Paged attention computes its own, on their way to the cache.
  size_t matrix_operands() const {
    return is<MatMulOp>() ? 2 : is<AttentionOp>() && !as<AttentionOp>()->paged() ? 3 : 0;
  }
  // Whether nothing fuses with it.
  bool is_opaque() const { return is<DeltaRuleOp>() || is<RouteOp>(); }
  // Whether its kernel takes this operand as a whole tensor in memory.
  bool takes_whole(size_t operand) const { return is_opaque() || (is<MatMulOp>() && operand == 2); }
  bool is_grouped() const { return is<MatMulOp>() && as<MatMulOp>()->groups > 0; }
  // Whether its result is sums of products, which a kernel accumulates and an epilogue finishes.
  bool multiplies_matrices() const { return is<MatMulOp>() || is<AttentionOp>(); }
  bool applies(Function function) const { return is<ElementwiseOp>() && as<ElementwiseOp>()->function == function; }
};

// The op types of a checkpoint's nodes that later stages look for: its token table, and each layer's residual stream.
constexpr const char* kEmbeddingKind = "Embedding";
constexpr const char* kLayerKind = "DecoderLayer";
// And a small linear layer that others hang on, such as a router, which --quantize leaves alone.
constexpr const char* kGateKind = "Gate";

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
// [batch..., M, N], for attention with these operands.
Shape scores_shape(const Graph& graph, const AttentionOp& op, std::span<const ValueId> operands);
// The number that every element is, if `value` is a scalar constant or a broadcast of one.
std::optional<double> uniform_value(const Graph& graph, ValueId value);

// Throws an InternalError that names the node if the graph breaks a rule of this file.
void verify(const Graph& graph);

// "add", "view", "reduce_sum"
std::string op_name(const Op& op);
// One line a node.
std::string to_text(const Graph& graph);

}  // namespace braze
