// A Comparison as text and as JSON.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "braze/compiler/compare/compare.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using Json = nlohmann::ordered_json;
using Kind = NumericalFault::Kind;

constexpr size_t kRowsBeforeFault = 4;

std::string row_of(const TensorComparison& tensor, std::string_view mark) {
  std::string error = "unknown";
  std::string counts;
  if (const std::optional<Difference>& difference = tensor.difference) {
    const bool has_finite = difference->non_finite() == 0 || difference->non_finite() < element_count(tensor.extents);
    error = has_finite ? fmt::format("{:.1e}", difference->error) : "-";
    const int64_t infinities = difference->non_finite() - difference->nans;
    if (difference->non_finite() > 0) counts = fmt::format(": {} NaN, {} Inf", difference->nans, infinities);
  }
  return fmt::format("{:1} {:>6}  {:>8}  {:<22}  {}{}{}\n", mark, tensor.launch, error,
                     fmt::format("{}[{}]", name_of(tensor.dtype), join(tensor.extents)), printable(tensor.node),
                     tensor.output.empty() ? "" : ", the output " + in_quotes(tensor.output), counts);
}

std::string advice(const NumericalFault& fault) {
  if (fault.kind == Kind::kNonFiniteInModel)
    return "No flag can cure that. Check the inputs, and that node's operands.";
  if (fault.flags.empty()) {
    return "No 16-bit type and no quantizing can be the cause. If the model's constants are those that were compiled, "
           "and it is not this sensitive to rounding, it is a fault in Braze: please report it.";
  }
  return fmt::format("{}, and compare again:\n  {}",
                     fault.kind == Kind::kOverflow ? "To cure it, compile with this" : "Try compiling with this",
                     fault.flags);
}

Json json_of(const TensorComparison& tensor) {
  const Difference difference = tensor.difference.value_or(Difference());
  return {{"launch", tensor.launch},
          {"node", tensor.node},
          {"output", tensor.output.empty() ? Json() : Json(tensor.output)},
          {"dtype", name_of(tensor.dtype)},
          {"shape", tensor.extents},
          {"error", tensor.difference ? Json(difference.error) : Json()},
          {"row_error", tensor.difference ? Json(difference.row_error) : Json()},
          {"nans", difference.nans},
          {"infinities", difference.non_finite() - difference.nans}};
}

Json json_of(const NumericalFault& fault) {
  return {{"kind", name_of(fault.kind)},
          {"node", fault.node},
          {"op_type", fault.op_type},
          {"magnitude", fault.magnitude},
          {"tensor", fault.tensor ? Json(*fault.tensor) : Json()},
          {"fused", fault.fused},
          {"keep_f32", fault.keep_f32.empty() ? Json() : Json(fault.keep_f32)},
          {"flags", fault.flags.empty() ? Json() : Json(fault.flags)}};
}

std::string percent(double share) { return fmt::format(fmt::runtime(share < 1 ? "{:.3g}%" : "{:.0f}%"), 100 * share); }

std::string describe_output(const TensorComparison& output) {
  const Difference& difference = *output.difference;
  if (difference.non_finite() > 0) {
    return fmt::format("The output {} has {} NaN or Inf.", in_quotes(output.output), difference.non_finite());
  }
  const bool has_bad_row = difference.row_error > 2 * difference.error;
  return fmt::format("The output {} is {} off{}.", in_quotes(output.output), percent(difference.error),
                     has_bad_row ? fmt::format(", and {} in its worst row", percent(difference.row_error)) : "");
}

std::string verdict(const Comparison& comparison) {
  const std::optional<NumericalFault>& fault = comparison.fault;
  if (!fault && comparison.tolerance_basis.empty())
    return "the artifact is within the given tolerance on these inputs.";
  if (!fault) return "the artifact agrees with the f32 model on these inputs.";
  const std::string node = fault->node.empty()
                               ? "an output that no node computes"
                               : fmt::format("node {} ({})", in_quotes(fault->node), printable(fault->op_type));
  switch (fault->kind) {
    case Kind::kOverflow:
      return fmt::format("the first NaN or Inf comes from {}, where the model reaches {:.3g} and f16 ends at 65504.",
                         node, fault->magnitude);
    case Kind::kNonFinite:
      return fmt::format("the first NaN or Inf is at {}, where the f32 model has none.", node);
    case Kind::kNonFiniteInModel:
      return fmt::format("the f32 model itself gives NaN or Inf, first at {}.", node);
    case Kind::kDrift:
      return fmt::format(
          "the artifact is not close to the f32 model. No node errs by more than {}, but the error "
          "builds up from {}.",
          comparison.tolerance_basis.empty() ? "the tolerance" : "is usual for " + comparison.tolerance_basis, node);
    default:
      return fmt::format("the artifact first departs from the f32 model at {}.", node);
  }
}

}  // namespace

std::string_view name_of(NumericalFault::Kind kind) {
  constexpr std::array kKinds{"departure", "drift", "overflow", "non_finite", "non_finite_in_model"};
  return kKinds[static_cast<size_t>(kind)];
}

std::string Comparison::summary() const {
  const TensorComparison* worst = worst_output();
  return verdict(*this) + (worst != nullptr ? " " + describe_output(*worst) : "");
}

std::string Comparison::to_text() const {
  std::string text = fmt::format("  {:>6}  {:>8}  {:<22}  {}\n", "launch", "error", "tensor", "result of");
  const std::optional<size_t> faulty = fault ? fault->tensor : std::nullopt;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const bool leads_to_fault = faulty && i <= *faulty && i + kRowsBeforeFault >= *faulty;
    if (leads_to_fault || !tensors[i].output.empty()) text += row_of(tensors[i], i == faulty ? ">" : "");
  }
  const auto known = std::ranges::count_if(tensors, [](const auto& tensor) { return tensor.difference.has_value(); });
  text += fmt::format("\nCompared {} of {} stored tensors, with a tolerance of {:g}{}.\n", known, tensors.size(),
                      tolerance, tolerance_basis.empty() ? "" : " for " + tolerance_basis);
  text += "T" + summary().substr(1) + "\n";
  if (!fault) return text;
  if (fault->fused.size() > 1) text += fmt::format("These are fused: {}.\n", join(fault->fused, ", ", in_quotes));
  return text + advice(*fault) + "\n";
}

std::string Comparison::to_json() const {
  Json listed = Json::array();
  for (const TensorComparison& tensor : tensors) listed.push_back(json_of(tensor));
  const TensorComparison* worst = worst_output();
  const Difference difference = worst != nullptr ? *worst->difference : Difference();
  const bool is_finite = difference.non_finite() == 0;
  // A model's names need not be UTF-8.
  return Json{{"agrees", !fault},
              {"output", worst != nullptr ? Json(worst->output) : Json()},
              {"error", is_finite ? Json(difference.error) : Json()},
              {"row_error", is_finite ? Json(difference.row_error) : Json()},
              {"fault", fault ? json_of(*fault) : Json()},
              {"tolerance", tolerance},
              {"tolerance_basis", tolerance_basis.empty() ? Json() : Json(tolerance_basis)},
              {"tensors", listed}}
      .dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace braze
