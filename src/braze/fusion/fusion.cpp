// The last step of fusion: each group becomes scalar programs.
#include "braze/fusion/fusion.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "braze/fusion/grouping.h"
#include "braze/fusion/key_band.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr int kNoGuard = -1;

// Gives each stored value its Storage, when it is first asked for.
class StorageTable {
 public:
  StorageTable(const Graph& graph, std::vector<Storage>& storages) : graph_(graph), storages_(storages) {
    for (int i = 0; i < std::ssize(graph.inputs); ++i) storages_[of(graph.inputs[i].value)].input = i;
    for (int i = 0; i < std::ssize(graph.outputs); ++i)
      storages_[of(base_of(graph, graph.outputs[i].value))].output = i;
  }

  int of(ValueId value) {
    const auto [entry, is_new] = ids_.try_emplace(value, static_cast<int>(storages_.size()));
    const auto* constant = graph_[value].as<ConstantOp>();
    if (is_new) storages_.push_back({.type = graph_[value].type, .weight = constant ? constant->data : nullptr});
    return entry->second;
  }

  int of_cache(const PagedKv& cache, const TensorType& type) {
    storages_.push_back({.type = type, .cache = cache});
    return static_cast<int>(storages_.size()) - 1;
  }

 private:
  const Graph& graph_;
  std::vector<Storage>& storages_;
  std::map<ValueId, int> ids_;
};

class RegionBuilder {
 public:
  RegionBuilder(const LaidOutGraph& laid_out, const Grouping& grouping, int id, StorageTable& storages)
      : laid_out_(laid_out),
        graph_(laid_out.graph),
        placements_(grouping.placements),
        id_(id),
        group_(grouping.groups[id]),
        storages_(storages) {}

  BoundRegion build() {
    region_.domain = group_.domain;
    const Node& root = graph_[group_.root];
    if (root.is<ReduceOp>()) region_.kind = Reduce{};
    if (root.is<ScanOp>()) region_.kind = Scan{};
    if (root.is<MatMulOp>()) add_matmul(root);
    if (const auto* attention = root.as<AttentionOp>()) add_attention(root, *attention);
    if (const auto* scatter = root.as<ScatterOp>()) {
      add_scatter(root, scatter->negative);
    } else if (const auto* rule = root.as<DeltaRuleOp>()) {
      add_delta_rule(root, *rule);
    } else if (const auto* route = root.as<RouteOp>()) {
      charge_anchor(root);
      region_.domain = graph_[root.operands[0]].type.shape;
      region_.kind = Route{buffer_of(base_of(graph_, root.operands[0])), buffer_of(group_.root), route->choices};
    } else {
      add_stores();
    }
    region_.body = std::move(program_);
    region_.name = name();
    return {std::move(region_), std::move(bound_)};
  }

 private:
  int buffer_of(ValueId value) {
    const int storage = storages_.of(value);
    const auto found = std::ranges::find(bound_, storage);
    if (found != bound_.end()) return static_cast<int>(found - bound_.begin());
    bound_.push_back(storage);
    region_.buffers.push_back({graph_[value].type, placements_[value].group == id_, graph_[value].is<ConstantOp>()});
    return static_cast<int>(bound_.size()) - 1;
  }

  // Of a quantized weight, the buffer is that of its codes.
  Matrix matrix_of(ValueId operand) {
    std::optional<Matrix> matrix = laid_out_.as_matrix(operand);
    BRAZE_ASSERT(matrix.has_value());
    const ValueId base = base_of(graph_, operand);
    matrix->buffer = buffer_of(graph_[base].is<DequantizeOp>() ? graph_[base].operands[0] : base);
    if (graph_[operand].is<ViewOp>()) charge_anchor(graph_[operand]);
    return *matrix;
  }

  void charge_anchor(const Node& node) { region_.anchor_origins = merge_origins(region_.anchor_origins, node.origins); }

  void add_matmul(const Node& root) {
    charge_anchor(root);
    MatMul matmul{matrix_of(root.operands[0]), matrix_of(root.operands[1]), graph_[root.operands[0]].type.shape.back(),
                  root.type.dtype};
    const Node& weight = graph_[base_of(graph_, root.operands[1])];
    if (const auto* op = weight.as<DequantizeOp>()) {
      BRAZE_ASSERT(op->is_packed);
      matmul.packed = {op->format, buffer_of(weight.operands[1]),
                       op->format.zeros == Zeros::kMiddle ? -1 : buffer_of(weight.operands[2])};
      charge_anchor(weight);
    }
    matmul.groups = root.as<MatMulOp>()->groups;
    if (matmul.groups > 0) matmul.group_ends = buffer_of(base_of(graph_, root.operands[2]));
    region_.kind = std::move(matmul);
  }

  int add_cache(const PagedKv& cache, const TensorType& type) {
    bound_.push_back(storages_.of_cache(cache, type));
    region_.buffers.push_back({.type = type, .is_written = true, .is_state = true});
    return static_cast<int>(bound_.size()) - 1;
  }

  void add_delta_rule(const Node& root, const DeltaRuleOp& op) {
    charge_anchor(root);
    const Shape& shape = root.type.shape;
    const Dim window = (graph_[root.operands[1]].type.shape[1] - 1) * (2 * op.key_size + shape[2]);
    const TensorType type{DType::kF32, {op.pages, shape[1], op.key_size * shape[2] + window}};
    DeltaRule rule{{}, buffer_of(group_.root), add_cache({op.cache}, type), op.page_tokens, op.key_heads, op.key_size};
    for (const ValueId operand : root.operands) {
      // Its kernels take their sizes from these shapes.
      rule.operands.push_back(buffer_of(base_of(graph_, operand)));
      region_.buffers[rule.operands.back()].type = graph_[operand].type;
    }
    region_.kind = std::move(rule);
  }

  void add_attention(const Node& root, const AttentionOp& op) {
    charge_anchor(root);
    const std::vector<ValueId>& x = root.operands;
    Attention attention{.depth = graph_[x[0]].type.shape.back(),
                        .keys = scores_shape(graph_, op, x).back(),
                        .band = op.band,
                        .zeroed_rows = op.zeroed_rows,
                        .is_narrowed = op.is_narrowed};
    const DType arithmetic = compute_type(op.paged() != nullptr ? root.type.dtype : graph_[x[0]].type.dtype);
    if (op.paged() != nullptr) {
      attention.operands = paged_operands(root, op);
    } else {
      attention.operands = StoredOperands{matrix_of(x[0]), matrix_of(x[1]), matrix_of(x[2])};
    }
    if (!std::holds_alternative<DenseKeys>(op.keys)) attention.cu_seqlens = buffer_of(x[3]);
    if (op.has_sinks) attention.sink = take_program(read_batched(x[op.sinks()]), arithmetic);

    std::vector<int> values{emit(Accumulated{}, arithmetic)};
    for (const ValueId extra : std::span(x).subspan(op.first_extra())) values.push_back(read_batched(extra));
    int score = values[0];
    for (const ScoreStep& step : op.score) {
      std::vector<int> operands;
      for (const int operand : step.operands) operands.push_back(values[operand]);
      score = values.emplace_back(apply(step.function, step.dtype, operands));
    }
    attention.score = take_program(score, arithmetic);
    region_.kind = std::move(attention);
    find_key_band(region_);
  }

  PagedOperands paged_operands(const Node& root, const AttentionOp& op) {
    const std::vector<ValueId>& x = root.operands;
    const Shape& keys = graph_[x[1]].type.shape;
    const TensorType type{op.paged()->is_fp8 ? DType::kE4M3 : root.type.dtype,
                          {op.paged()->pages, 2, keys[0], op.paged()->page_tokens, keys[2]}};
    const std::optional<int64_t> window = op.band.before ? (*op.band.before + 1).constant() : std::nullopt;
    PagedOperands operands{.cache = add_cache({op.paged()->cache, window}, type),
                           .kv_lengths = buffer_of(x[4]),
                           .block_table = buffer_of(x[5]),
                           .dtype = root.type.dtype};
    for (size_t i = 0; i < operands.new_tokens.size(); ++i)
      operands.new_tokens[i] = take_program(read_batched(x[i]), DType::kF32);
    return operands;
  }

  int read_batched(ValueId value) { return read({value, batched_index(graph_[value].type.shape)}, kNoGuard); }

  // The instructions so far, ending with `result` as a `dtype`.
  ScalarProgram take_program(int result, DType dtype) {
    if (result + 1 != std::ssize(program_) || type_of(result) != dtype) emit(Apply{Function::kCast}, dtype, {result});
    computed_.clear();
    return std::exchange(program_, {});
  }

  // As lower_scatters leaves it.
  void add_scatter(const Node& root, NegativeIndex negative) {
    BRAZE_ASSERT(graph_[root.operands[0]].is<IotaOp>() && graph_[root.operands[2]].is<IotaOp>());
    region_.kind = Scatter{};
    charge_anchor(root);
    const Dim rows = root.type.shape[0];
    const auto [row, is_valid] = checked(root, {root.operands[1], {group_.offset}}, rows, negative, kNoGuard);
    const int source = read({root.operands[2], {group_.offset}}, kNoGuard);
    const Store store{.buffer = buffer_of(group_.root), .offset = row, .keeps_greatest = true};
    charge(emit(store, DType::kI64, {source}, is_valid), group_.root);
  }

  // They come last, so that no load has to wait for one that might alias it.
  void add_stores() {
    std::vector<int> values;
    for (const ValueId value : group_.stored) values.push_back(member(value));
    for (size_t i = 0; i < values.size(); ++i) add_store(group_.stored[i], values[i]);
  }

  void add_store(ValueId value, int result) {
    const DType dtype = graph_[value].type.dtype;
    const Instruction& last = program_[result];
    const Origins origins = last.origins;
    // The store rounds anyway.
    if (last.applies(Function::kCast) && is_narrow(last.dtype) && last.dtype == dtype) result = last.operands[0];
    const bool per_row = placements_[value].per_row;
    const Dim offset = per_row ? Dim::index(0, group_.domain[0]) : group_.offset;
    program_[emit(Store{buffer_of(value), offset, per_row}, dtype, {result})].origins = origins;
  }

  int emit(decltype(Instruction::op) op, DType dtype, std::vector<int> operands = {}, int guard = kNoGuard) {
    if (guard != kNoGuard) operands.push_back(guard);
    program_.push_back({op, dtype, std::move(operands)});
    return static_cast<int>(program_.size()) - 1;
  }

  DType type_of(int instruction) const { return compute_type(program_[instruction].dtype); }

  int charge(int instruction, ValueId value) {
    program_[instruction].origins = merge_origins(program_[instruction].origins, graph_[value].origins);
    return instruction;
  }

  int converted(int operand, DType dtype) {
    return type_of(operand) == dtype ? operand : emit(Apply{Function::kCast}, dtype, {operand});
  }

  int apply(Function function, DType dtype, std::vector<int> operands) {
    if (function == Function::kCast) {
      return converted(is_narrow(dtype) ? converted(operands[0], DType::kF32) : operands[0], dtype);
    }
    if (std::ranges::any_of(operands, [&](int operand) { return type_of(operand) == DType::kF64; })) {
      for (int& operand : operands) operand = is_float(type_of(operand)) ? converted(operand, DType::kF64) : operand;
    }
    return emit(Apply{function}, compute_type(dtype), std::move(operands));
  }

  int member(ValueId value) {
    return computed_once(own_element(graph_, group_, value, placements_[value].per_row), 0, kNoGuard);
  }

  int read(const Element& wanted, int guard) {
    const Element element = through_views(graph_, wanted);
    const int result = placements_[element.value].group == id_
                           ? member(element.value)
                           : computed_once(element, laid_out_.offset_of(element), guard);
    return element.value == wanted.value ? result : charge(result, wanted.value);
  }

  int computed_once(const Element& element, Dim offset, int guard) {
    for (const Computed& known : computed_[element.value]) {
      if (known.offset == offset && known.guard == guard) return known.instruction;
    }
    const Node& node = graph_[element.value];
    const auto* constant = node.as<ConstantOp>();
    const Placement& placement = placements_[element.value];
    int result = 0;
    if (constant != nullptr && constant->data->size() == 1) {
      const Tensor scalar = constant->data->load();
      const bool real = is_float(scalar.dtype());
      result =
          emit(Literal{real ? scalar.double_at(0) : 0, real ? 0 : scalar.integer_at(0)}, compute_type(scalar.dtype()));
    } else if (constant != nullptr || node.is<InputOp>() || (placement.is_stored && placement.group != id_)) {
      result = emit(Load{buffer_of(element.value), offset}, node.type.dtype, {}, guard);
    } else {
      result = charge(compute(element, guard), element.value);
      if (node.idiom != Idiom::kNone) idiom_ = node.idiom;
    }
    computed_[element.value].push_back({offset, guard, result});
    return result;
  }

  int compute(const Element& element, int guard) {
    const Node& node = graph_[element.value];
    if (const auto* iota = node.as<IotaOp>()) {
      return emit(Position{substitute_indices(iota->value, element.index)}, node.type.dtype, {}, guard);
    }
    if (const auto* elementwise = node.as<ElementwiseOp>()) {
      std::vector<int> operands;
      for (const ValueId operand : node.operands) operands.push_back(read({operand, element.index}, guard));
      return apply(elementwise->function, node.type.dtype, std::move(operands));
    }
    if (node.is<ConcatOp>()) return concat(node, node.operands, element.index, guard);
    if (node.is<GatherOp>()) return gather(node, element.index, guard);
    if (node.multiplies_matrices()) return emit(Accumulated{}, compute_type(region_.matrix_type()));
    const Reduction reduction = node.is<ReduceOp>() ? node.as<ReduceOp>()->reduction : node.as<ScanOp>()->reduction;
    const int term = read({node.operands[0], delinearize(group_.offset, graph_[node.operands[0]].type.shape)}, guard);
    return emit(Fold{reduction}, type_of(term), {term});
  }

  // By halves, so that an element of a long concat is found with few tests.
  int concat(const Node& node, std::span<const ValueId> parts, Index index, int guard) {
    if (parts.size() == 1) return read({parts[0], index}, guard);
    const int axis = node.as<ConcatOp>()->axis;
    const auto front = parts.first(parts.size() / 2);
    Index back_index = index;
    for (const ValueId part : front) back_index[axis] = back_index[axis] - graph_[part].type.shape[axis];
    const int in_front = emit(IsNegative{back_index[axis]}, DType::kBool, {}, guard);
    int in_back = apply(Function::kNot, DType::kBool, {in_front});
    if (guard != kNoGuard) in_back = apply(Function::kAnd, DType::kBool, {guard, in_back});
    const int front_value = concat(node, front, std::move(index), in_front);
    const int back_value = concat(node, parts.subspan(front.size()), std::move(back_index), in_back);
    return apply(Function::kSelect, node.type.dtype, {in_front, front_value, back_value});
  }

  // The position that `index` gives on an axis of `extent`, and the guard of all that uses it.
  std::pair<Dim, int> checked(const Node& user, const Element& index, Dim extent, NegativeIndex negative, int guard) {
    const auto site = static_cast<int>(region_.fault_sites.size());
    region_.fault_sites.push_back({graph_.describe(user.origins), extent, input_behind(index.value)});
    const CheckIndex check{kFirstCheckedVariable + site, extent, site, negative};
    return {Dim::index(check.variable, extent), emit(check, DType::kBool, {read(index, guard)}, guard)};
  }

  int gather(const Node& node, const Index& index, int guard) {
    const GatherOp& op = *node.as<GatherOp>();
    Element data{node.operands[0], compose(op.map, index)};
    for (size_t i = 0; i < op.axes.size(); ++i) {
      const Dim extent = graph_[data.value].type.shape[op.axes[i]];
      std::tie(data.index[op.axes[i]], guard) =
          checked(node, {node.operands[i + 1], index}, extent, op.negative, guard);
    }
    const int value = read(data, guard);
    // The check has to run even if the data turned out not to depend on it.
    return program_[value].is<Load>() ? value : apply(Function::kSelect, node.type.dtype, {guard, value, value});
  }

  int input_behind(ValueId value) const {
    while (graph_[value].is<ViewOp>() || graph_[value].applies(Function::kCast)) value = graph_[value].operands[0];
    return graph_[value].is<InputOp>() ? graph_[value].as<InputOp>()->position : -1;
  }

  // "matmul+add+erf", "gather+add+layer_norm"
  std::string name() const {
    constexpr size_t kMaxParts = 5;
    std::vector<std::string> parts;
    const auto add = [&](std::string_view part) {
      if (std::ranges::count(parts, part) == 0 && parts.size() < kMaxParts) parts.emplace_back(part);
    };
    const bool has_idiom = idiom_ != Idiom::kNone && region_.is<Reduce>();
    if (!region_.is<Pointwise>() && !has_idiom) add(op_name(graph_[group_.root].op));
    if (region_.is<Scatter>()) return parts.front();
    for (const Instruction& instruction : region_.body) {
      if (instruction.is<Fold>() && has_idiom) break;
      if (instruction.is<CheckIndex>()) add("gather");
      if (instruction.is<IsNegative>()) add("concat");
      if (const auto* step = instruction.as<Apply>(); step != nullptr && !has_idiom)
        add(step->function == Function::kOnePlusErf ? "erf" : info_of(step->function).name);
    }
    if (has_idiom) parts.emplace_back(name_of(idiom_));
    return parts.empty() ? "copy" : join(parts, "+");
  }

  struct Computed {
    Dim offset;
    int guard;
    int instruction;
  };

  const LaidOutGraph& laid_out_;
  const Graph& graph_;
  const std::vector<Placement>& placements_;
  int id_;
  const Group& group_;
  StorageTable& storages_;
  Region region_;
  std::vector<int> bound_;
  ScalarProgram program_;
  std::map<ValueId, std::vector<Computed>> computed_;
  Idiom idiom_ = Idiom::kNone;
};

}  // namespace

FusedGraph fuse(const Graph& graph, Fusion fusion) {
  const LaidOutGraph laid_out = lay_out(graph);
  Grouping grouping = group_values(laid_out, fusion);
  FusedGraph fused{.refusals = std::move(grouping.refusals)};
  StorageTable storages(laid_out.graph, fused.storages);
  for (int id = 0, sites = 0; id < std::ssize(grouping.groups); ++id) {
    fused.regions.push_back(RegionBuilder(laid_out, grouping, id, storages).build());
    for (IndexSite& site : fused.regions.back().region.fault_sites) site.id = sites++;
  }
  return fused;
}

std::string to_text(const FusedGraph& fused) {
  std::string text;
  for (const auto& [region, storages] : fused.regions) {
    text += fmt::format("{} on tensors {}\n{}\n", region.name, join(storages), to_text(region));
  }
  return text + "Not fused:\n" + join(fused.refusals, "", [](const std::string& line) { return "  " + line + "\n"; });
}

}  // namespace braze
