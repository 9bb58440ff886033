// The Graph as text.
#include <array>

#include "braze/graph/graph.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr std::array<std::string_view, 4> kReductions{"sum", "product", "min", "max"};
constexpr std::array<std::string_view, std::variant_size_v<Op>> kOps{
    "input",  "constant", "iota",    "",       "view",      "reduce_",           "scan_",
    "concat", "gather",   "scatter", "matmul", "attention", "dequantize_weight", "delta_rule",
    "route"};

std::string constant_text(const Constant& constant) {
  constexpr int64_t kShownElements = 8;
  if (constant.size() > kShownElements) return in_quotes(constant.name());
  const Tensor tensor = constant.load();
  std::vector<std::string> values;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    values.push_back(is_float(tensor.dtype()) ? fmt::format("{:g}", tensor.double_at(i))
                                              : std::to_string(tensor.integer_at(i)));
  }
  return "{" + join(values) + "}";
}

std::string score_text(const Node& node, const AttentionOp& attention) {
  std::vector<std::string> values{"qk"};
  for (size_t i = attention.first_extra(); i < node.operands.size(); ++i)
    values.push_back(fmt::format("%{}", node.operands[i]));
  std::string text;
  for (const ScoreStep& step : attention.score) {
    const std::string operands = join(step.operands, ", ", [&](int operand) { return values[operand]; });
    values.push_back(fmt::format("s{}", values.size()));
    text += fmt::format(" {}={}({})", values.back(), info_of(step.function).name, operands);
  }
  constexpr std::array kZeroedRows{"", " zero_masked_rows", " zero_nan_rows"};
  text += kZeroedRows[static_cast<size_t>(attention.zeroed_rows)];
  if (attention.is_narrowed) text += " narrowed";
  if (attention.has_sinks) text += " with sinks";
  if (std::holds_alternative<RaggedKeys>(attention.keys)) text += " ragged";
  if (const PagedKeys* paged = attention.paged())
    text += fmt::format(" over {}cache {} of {} x {} tokens", paged->is_fp8 ? "FP8 " : "", paged->cache, paged->pages,
                        paged->page_tokens);
  return text + to_string(attention.band);
}

std::string attributes_text(const Graph& graph, const Node& node) {
  if (const auto* input = node.as<InputOp>()) return " " + in_quotes(graph.inputs[input->position].name);
  if (const auto* constant = node.as<ConstantOp>()) return " " + constant_text(*constant->data);
  if (const auto* iota = node.as<IotaOp>()) return " " + iota->value.str();
  if (const auto* view = node.as<ViewOp>()) return " at " + to_string(view->map);
  if (const auto* concat = node.as<ConcatOp>()) return fmt::format(" axis {}", concat->axis);
  if (const auto* gather = node.as<GatherOp>()) {
    return fmt::format(" axes [{}] at {}{}", join(gather->axes), to_string(gather->map),
                       gather->negative != NegativeIndex::kFromEnd ? ", not negative" : "");
  }
  if (const auto* attention = node.as<AttentionOp>()) return score_text(node, *attention);
  if (node.is_grouped()) return fmt::format(" in {} groups", node.as<MatMulOp>()->groups);
  if (const auto* route = node.as<RouteOp>()) return fmt::format(" to {} each", route->choices);
  if (const auto* rule = node.as<DeltaRuleOp>()) {
    return fmt::format(" with {} key heads of {}, over cache {} of {} x {} tokens", rule->key_heads, rule->key_size,
                       rule->cache, rule->pages, rule->page_tokens);
  }
  if (const auto* weight = node.as<DequantizeOp>()) {
    return fmt::format(" {}{}", to_string(weight->format), weight->is_packed ? ", packed" : "");
  }
  return "";
}

}  // namespace

std::string op_name(const Op& op) {
  std::string name(kOps[op.index()]);
  if (const auto* elementwise = std::get_if<ElementwiseOp>(&op)) name += info_of(elementwise->function).name;
  if (const auto* reduce = std::get_if<ReduceOp>(&op)) name += kReductions[static_cast<size_t>(reduce->reduction)];
  if (const auto* scan = std::get_if<ScanOp>(&op)) name += kReductions[static_cast<size_t>(scan->reduction)];
  return name;
}

std::string to_string(const KeyBand& band) {
  if (!band.before && !band.after) return "";
  return fmt::format(", keys{}{}", band.before ? fmt::format(" from {} before", *band.before) : "",
                     band.after ? fmt::format(" to {} after", *band.after) : "");
}

std::string_view name_of(Idiom idiom) {
  constexpr std::array<std::string_view, 4> kNames{"", "layer_norm", "rms_norm", "softmax"};
  return kNames[static_cast<size_t>(idiom)];
}

std::string to_text(const Graph& graph) {
  std::string text;
  for (const SymbolInfo& symbol : graph.symbols) {
    text += fmt::format("symbol {} in {}..{}\n", printable(symbol.name), symbol.bounds.min, symbol.bounds.max);
  }
  for (const ShapeCheck& check : graph.checks) {
    const char* relation = check.relation == ShapeCheck::Relation::kEqual ? "==" : "<=";
    text += fmt::format("check {} {} {}  # {}\n", check.left, relation, check.right, check.reason);
  }
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    text += fmt::format("%{}: {} = {}", value, to_string(node.type), op_name(node.op));
    if (!node.operands.empty()) text += "(%" + join(node.operands, ", %") + ")";
    text += attributes_text(graph, node);
    if (node.idiom != Idiom::kNone) text += fmt::format(" is {}", name_of(node.idiom));
    if (!node.origins.empty()) text += "  # " + printable(graph.sources[node.origins.back()].name);
    text += '\n';
  }
  for (const GraphPort& port : graph.outputs)
    text += fmt::format("output {} = %{}\n", in_quotes(port.name), port.value);
  return text;
}

}  // namespace braze
