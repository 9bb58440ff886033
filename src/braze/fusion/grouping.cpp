// Two sweeps. Forwards, each anchor starts a group, and a value joins the last group that it depends on if it reads
// that group only at its own position: these are epilogues. Backwards, each value left over is computed where it is
// read if that happens just once, and is stored otherwise: these are prologues.
//
// A value only ever joins the last group that it depends on, or the first that reads it, so groups can't form a cycle.
#include "braze/fusion/grouping.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "braze/shape/intricacy.h"

namespace braze {
namespace {

// Bounds a kernel's size and parameters, and the depth of recursion when its body is built.
constexpr int kMaxGroupValues = 256;

// One place where a value is read.
struct Use {
  int group = 0;
  Index index;
  Dim offset;
  bool is_repeated = false;  // each element many times, through a broadcast
  bool is_partial = false;   // maybe not each element
  bool in_score = false;
  bool needs_memory = false;  // by a matmul, or by attention as q, k or v
  size_t program = 0;         // from 1, the operand of attention that it is read for, if that has a program of its own
};

bool is_anchor(const Node& node) {
  return node.multiplies_matrices() || node.is<ReduceOp>() || node.is<ScanOp>() || node.is<ScatterOp>() ||
         node.is_opaque();
}

// Whether a gather of `count` elements is likely to read each of its source's once at most, as a step's output rows do.
bool selects(Dim count, Dim source) {
  const int64_t most = source.bounds().max;
  return provably_le(count, source) || (most < kMaxExtent && count.bounds().max <= most);
}

class Grouper {
 public:
  Grouper(const LaidOutGraph& laid_out, Fusion fusion)
      : laid_out_(laid_out),
        graph_(laid_out.graph),
        is_off_(fusion == Fusion::kNone),
        placements_(graph_.nodes.size()),
        latest_(graph_.nodes.size(), -1),
        is_output_(graph_.nodes.size()),
        has_other_than_reducers_(graph_.nodes.size()),
        uses_(graph_.nodes.size()) {}

  Grouping run() {
    for (const GraphPort& port : graph_.outputs) is_output_[base_of(graph_, port.value)] = true;
    for (ValueId value = 0; value < graph_.size(); ++value) grow_epilogue(value);
    for (ValueId value = graph_.size(); value-- > 0;) {
      const Node& node = graph_[value];
      if (!node.operands.empty() && !node.is<ViewOp>() && !node.is<DequantizeOp>()) settle(value);
    }
    return in_running_order();
  }

 private:
  struct Candidate {
    Group group;
    std::pair<int, ValueId> order;  // groups run in this order
    int size = 0;
  };

  Dim count_of(ValueId value) const { return product(graph_[value].type.shape); }

  // A concat has a branch, and maybe a buffer, for each part.
  int bulk_of(ValueId value) const {
    return graph_[value].is<ConcatOp>() ? static_cast<int>(graph_[value].operands.size()) : 1;
  }

  void refuse(ValueId value, std::string_view why) {
    const Node& node = graph_[value];
    refusals_.push_back(fmt::format("{} of {}: {}", op_name(node.op), graph_.describe(node.origins), why));
  }

  void place(ValueId value, int group, bool per_row = false) {
    placements_[value] = {group, per_row};
    groups_[group].size += bulk_of(value);
  }

  void start_group(ValueId value, Shape domain, Dim offset) {
    const auto id = static_cast<int>(groups_.size());
    const auto order = is_anchor(graph_[value]) ? std::pair(id, -1) : std::pair(latest_[value], value);
    groups_.push_back({{std::move(domain), offset, value}, order});
    place(value, id, graph_[value].is<ReduceOp>());
  }

  // Whether a value of `shape` that reads `operands` reads `group` only where the group's current point has it.
  bool reads_in_place(int group, const Shape& shape, bool per_row, std::span<const ValueId> operands) const {
    const Index index = identity_index(shape);
    const Dim own = linearize(index, shape);
    return std::ranges::all_of(operands, [&](ValueId operand) {
      if (latest_[operand] != group) return true;
      const Element source = through_views(graph_, {operand, index});
      const Placement& placement = placements_[source.value];
      if (placement.group != group || (per_row && !placement.per_row)) return false;
      const Dim wanted = placement.per_row && !per_row ? floor_div(own, groups_[group].group.domain[1]) : own;
      return laid_out_.offset_of(source) == wanted;
    });
  }

  bool join_as_epilogue(ValueId value) {
    const int id = latest_[value];
    if (id < 0 || is_off_) return false;
    if (const Node& root = graph_[groups_[id].group.root]; root.is<ScatterOp>() || root.is_opaque()) return false;
    const Node& node = graph_[value];
    const Group& group = groups_[id].group;
    const bool is_reduce = node.is<ReduceOp>();
    const Shape& shape = graph_[node.operands[0]].type.shape;
    const bool per_row = product(shape) != product(group.domain);
    const bool in_reduction = graph_[group.root].is<ReduceOp>();
    const bool fits = is_reduce ? in_reduction && !per_row && shape.back() == group.domain[1]
                                : !per_row || (in_reduction && product(shape) == group.domain[0]);
    if (fits && groups_[id].size < kMaxGroupValues && reads_in_place(id, shape, per_row, node.operands)) {
      place(value, id, per_row || is_reduce);
      return true;
    }
    if (!is_reduce || in_reduction) {
      refuse(value, !fits                                 ? "it has another shape than the region before it"
                    : groups_[id].size >= kMaxGroupValues ? "the region before it is full"
                                                          : "it reads the region before it at other positions");
    }
    return false;
  }

  void grow_epilogue(ValueId value) {
    const Node& node = graph_[value];
    for (const ValueId operand : node.operands) {
      latest_[value] = std::max(latest_[value], latest_[operand]);
      if (!node.is<ViewOp>() && !node.is<ReduceOp>()) has_other_than_reducers_[base_of(graph_, operand)] = true;
    }
    if ((node.is<ElementwiseOp>() || node.is<ReduceOp>()) && join_as_epilogue(value)) return;
    if (node.multiplies_matrices() || node.is<DeltaRuleOp>()) {
      start_group(value, batched_shape(node.type.shape), laid_out_.offset_of({value, batched_index(node.type.shape)}));
    } else if (node.is<ReduceOp>() || node.is<ScanOp>()) {
      const Shape& shape = graph_[node.operands[0]].type.shape;
      const Shape domain{product(std::span(shape).first(shape.size() - 1)), shape.back()};
      start_group(value, domain, linearize(identity_index(domain), domain));
    } else if (node.is<RouteOp>()) {
      start_group(value, node.type.shape, Dim::index(0, node.type.shape[0]));
    } else if (node.is<ScatterOp>()) {
      const Shape& updates = graph_[node.operands[1]].type.shape;
      start_group(value, updates, Dim::index(0, updates[0]));
    } else {
      return;
    }
    latest_[value] = placements_[value].group;
  }

  void record_use(ValueId operand, Use use) {
    const Element source = through_views(graph_, {operand, use.index});
    if (graph_[source.value].operands.empty()) return;
    use.is_repeated |= !provably_le(count_of(operand), count_of(source.value));
    use.is_partial |= !laid_out_.is_contiguous(operand);
    use.index = source.index;
    use.offset = laid_out_.offset_of(source);
    std::vector<size_t>& in_group = uses_by_group_[{source.value, use.group}];
    for (const size_t position : in_group) {
      Use& known = uses_[source.value][position];
      if (known.offset != use.offset || known.in_score != use.in_score || known.program != use.program) continue;
      known.needs_memory |= use.needs_memory;
      known.is_partial |= use.is_partial;
      return;
    }
    in_group.push_back(uses_[source.value].size());
    uses_[source.value].push_back(std::move(use));
  }

  bool is_same_along_rows(Dim offset) const {
    const auto fix_row = [&](const Atom& atom) {
      return atom.kind == AtomKind::kIndex && row_variables_.contains(atom.id) ? std::optional<Dim>(0) : std::nullopt;
    };
    return !substitute(offset, fix_row).has_index();
  }

  // `value` is computed at `use`, so its operands are read there.
  void record_operands(ValueId value, const Use& use) {
    const Node& node = graph_[value];
    Dim start = 0;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Shape& shape = graph_[node.operands[i]].type.shape;
      Use inner = use;
      if (node.takes_whole(i)) {
        inner = {.group = use.group, .index = identity_index(shape), .is_partial = true, .needs_memory = true};
      } else if (node.multiplies_matrices()) {
        if (graph_[node.operands[i]].is<InputOp>()) continue;
        inner = {.group = use.group, .index = batched_index(shape), .is_partial = true};
        inner.needs_memory = i < node.matrix_operands();
        inner.in_score = node.is<AttentionOp>() && i >= node.as<AttentionOp>()->first_extra();
        inner.program = inner.needs_memory || inner.in_score ? 0 : i + 1;
      } else if (node.is<ScatterOp>()) {
        inner = {.group = use.group, .index = identity_index(shape), .is_partial = true};
      } else if (node.is<ReduceOp>()) {
        inner.index = delinearize(groups_[use.group].group.offset, shape);
      } else if (const auto* concat = node.as<ConcatOp>()) {
        inner.index[concat->axis] = use.index[concat->axis] - start;
        inner.is_partial = true;
        start = start + shape[concat->axis];
      } else if (const auto* gather = node.as<GatherOp>(); gather != nullptr && i == 0) {
        inner.index = compose(gather->map, use.index);
        for (size_t operand = 1; const int axis : gather->axes) {
          if (is_same_along_rows(laid_out_.offset_of(through_views(graph_, {node.operands[operand++], use.index}))))
            row_variables_.insert(next_variable_);
          inner.index[axis] = Dim::index(next_variable_++, shape[axis]);
        }
        inner.is_repeated |= !selects(count_of(value), product(shape));
        inner.is_partial = true;
      }
      record_use(node.operands[i], std::move(inner));
    }
  }

  // The bytes that a cast adds to an element, or -1 for any other op.
  int64_t widening(ValueId value) const {
    const Node& node = graph_[value];
    if (!node.applies(Function::kCast)) return -1;
    return size_of(node.type.dtype) - size_of(graph_[node.operands[0]].type.dtype);
  }

  // As RoPE's angles are. Its factors are less to read than it is.
  bool is_outer_product(ValueId value) const {
    const auto is_broadcast = [&](ValueId factor) {
      return !provably_le(count_of(value), count_of(base_of(graph_, factor)));
    };
    return graph_[value].applies(Function::kMul) && std::ranges::all_of(graph_[value].operands, is_broadcast);
  }

  bool must_be_stored(ValueId value) const {
    return is_output_[value] || std::ranges::any_of(uses_[value], &Use::needs_memory);
  }

  // Storing an epilogue's last step for a later region is a waste if that region could as well do the step itself.
  bool is_better_done_later(ValueId value) const {
    const auto is_later = [&](const Use& use) { return use.group != placements_[value].group; };
    const Node& node = graph_[value];
    const bool is_magnitude =
        node.applies(Function::kAbs) || (node.applies(Function::kMul) && node.operands[0] == node.operands[1]);
    return !must_be_stored(value) && std::ranges::all_of(uses_[value], is_later) &&
           (widening(value) > 0 || (is_magnitude && !has_other_than_reducers_[value]));
  }

  // As a region of its own it can become that matmul's epilogue, which halves what is stored: see pairing.cpp.
  bool is_gate_before_reduction(ValueId value) const {
    const auto root_of = [&](int group) -> const Node& { return graph_[groups_[group].group.root]; };
    const int source = latest_[value];
    return is_half(graph_[value].type.dtype) && source >= 0 && root_of(source).is<MatMulOp>() &&
           product(groups_[source].group.domain) == count_of(value) * 2 && uses_[value].size() == 1 &&
           root_of(uses_[value][0].group).is<ReduceOp>() && graph_[value].applies(Function::kMul) &&
           std::ranges::all_of(graph_[value].operands, [&](ValueId operand) { return latest_[operand] == source; });
  }

  std::optional<std::string_view> why_stored(ValueId value) const {
    const std::vector<Use>& uses = uses_[value];
    if (must_be_stored(value)) return is_output_[value] ? "it is an output" : "a matmul or attention reads it";
    if (is_off_) return "fusion is off";
    if (is_gate_before_reduction(value)) return "it gates a matmul's products";
    if (std::ranges::any_of(uses, [&](const Use& use) { return groups_[use.group].size >= kMaxGroupValues; })) {
      return "the region that reads it is full";
    }
    if (std::ranges::any_of(uses, [](const Use& use) { return is_intricate(use.index); })) {
      return "finding its elements from there takes too much arithmetic";
    }
    const Node& node = graph_[value];
    const ValueId first = base_of(graph_, node.operands[0]);
    const bool converts_stored = graph_[first].operands.empty() || placements_[first].group >= 0;
    if (count_of(value) == 1 || is_outer_product(value) ||
        (converts_stored && (widening(value) >= 0 || graph_[first].is<IotaOp>()) && node.operands.size() == 1)) {
      return std::nullopt;
    }
    // Computing a mask again for each layer and head is the price of never storing tokens x tokens.
    const auto spans_scores = [](const Use& use) {
      return use.in_score && use.offset.uses_index(1) && use.offset.uses_index(2);
    };
    if (std::ranges::all_of(uses, spans_scores)) return std::nullopt;
    // Each thread of a reduction computes such a value once, however many elements it has.
    const auto is_for_a_row = [&](const Use& use) {
      return use.group == uses[0].group && use.is_repeated && graph_[groups_[use.group].group.root].is<ReduceOp>() &&
             is_same_along_rows(use.offset);
    };
    if (std::ranges::all_of(uses, is_for_a_row)) return std::nullopt;
    if (uses.size() > 1) return "it is read in several places";
    return uses[0].is_repeated ? std::optional("it is read through a broadcast") : std::nullopt;
  }

  // The first region to read a value can store it too, if it reads each element just once, at its own point.
  bool join_first_reader(ValueId value) {
    const std::vector<Use>& uses = uses_[value];
    const auto first = std::ranges::min_element(uses, {}, [&](const Use& use) { return groups_[use.group].order; });
    if (first == uses.end() || std::ranges::count(uses, first->group, &Use::group) > 1) return false;
    const Candidate& reader = groups_[first->group];
    const bool in_place = first->offset == reader.group.offset && count_of(value) == product(reader.group.domain);
    if (!in_place || first->is_partial || first->is_repeated || reader.size >= kMaxGroupValues) return false;
    place(value, first->group);
    return true;
  }

  void settle(ValueId value) {
    Placement& placement = placements_[value];
    if (placement.group >= 0 && is_better_done_later(value)) placement = {};
    if (placement.group < 0) {
      const std::optional<std::string_view> why = why_stored(value);
      if (!why) {
        for (const Use& use : uses_[value]) {
          groups_[use.group].size += bulk_of(value);
          record_operands(value, use);
        }
        return;
      }
      if (!uses_[value].empty()) refuse(value, fmt::format("stored, since {}", *why));
      if (is_off_ || is_gate_before_reduction(value) || !join_first_reader(value))
        start_group(value, {count_of(value)}, Dim::index(0, count_of(value)));
    }
    Group& group = groups_[placement.group].group;
    const auto is_elsewhere = [&](const Use& use) { return use.group != placement.group; };
    placement.is_stored = is_output_[value] || std::ranges::any_of(uses_[value], is_elsewhere);
    if (placement.is_stored) group.stored.insert(group.stored.begin(), value);
    record_operands(value, {placement.group, own_element(graph_, group, value, placement.per_row).index});
  }

  Grouping in_running_order() {
    std::vector<int> order(groups_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int id) { return groups_[id].order; });
    Grouping result{.placements = std::move(placements_), .refusals = std::move(refusals_)};
    std::vector<int> new_ids(groups_.size());
    for (const int id : order) {
      new_ids[id] = static_cast<int>(result.groups.size());
      result.groups.push_back(std::move(groups_[id].group));
    }
    for (Placement& placement : result.placements) {
      if (placement.group >= 0) placement.group = new_ids[placement.group];
    }
    return result;
  }

  const LaidOutGraph& laid_out_;
  const Graph& graph_;
  bool is_off_;
  std::vector<Candidate> groups_;
  std::vector<Placement> placements_;
  std::vector<int> latest_;  // the last anchored group that each value depends on
  std::vector<bool> is_output_;
  std::vector<bool> has_other_than_reducers_;
  std::vector<std::vector<Use>> uses_;
  std::map<std::pair<ValueId, int>, std::vector<size_t>> uses_by_group_;  // positions in a value's uses
  std::vector<std::string> refusals_;
  int next_variable_ = kFirstCheckedVariable;
  std::set<int> row_variables_{0};  // the indices that depend on nothing but a reduction's row
};

}  // namespace

Element own_element(const Graph& graph, const Group& group, ValueId value, bool per_row) {
  return {value, delinearize(per_row ? Dim::index(0, group.domain[0]) : group.offset, graph[value].type.shape)};
}

Grouping group_values(const LaidOutGraph& laid_out, Fusion fusion) { return Grouper(laid_out, fusion).run(); }

}  // namespace braze
