#include "braze/backends/cutlass/epilogue.h"

#include <algorithm>
#include <array>

#include "braze/backends/codegen/program_printer.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using enum Function;
using Extent = EpilogueInput::Extent;

// Each takes registers that the largest tiles can barely spare.
constexpr int kMostInputs = 6;

std::optional<EpilogueInput> as_input(const Region& region, const Instruction& instruction) {
  const auto* load = instruction.as<Load>();
  if (load == nullptr || !instruction.operands.empty() || compute_type(instruction.dtype) != DType::kF32) {
    return std::nullopt;
  }
  const std::optional<Affine> affine = as_affine(load->offset, 3);
  if (!affine) return std::nullopt;
  const Dim down = affine->strides[1];
  const Dim across = affine->strides[2];
  const DType dtype = instruction.dtype;
  const MatrixRef vector{{load->buffer, affine->base * size_of(dtype)}, false, 0, affine->strides[0]};
  if (across == 0 && down == 0) return EpilogueInput{Extent::kScalar, dtype, vector};
  if (across == 0 && down == 1) return EpilogueInput{Extent::kColumn, dtype, vector};
  const bool is_row = across == 1 && down == 0;
  const std::optional<MatrixRef> place = is_row ? vector : tile_ref(region, load->buffer, load->offset);
  if (!place || !is_aligned(*place, region.domain[2], dtype)) return std::nullopt;
  return EpilogueInput{is_row ? Extent::kRow : Extent::kTile, dtype, *place};
}

bool can_end_epilogue(const Region& region, int value) {
  const ScalarProgram& body = region.body;
  if (body[value].is<Store>() || compute_type(body[value].dtype) != DType::kF32) return false;
  const int accumulator = accumulator_of(body);
  const std::vector<int> steps = needed_by(body, {value});
  int inputs = 0;
  for (const int id : steps) {
    if (as_input(region, body[id])) {
      ++inputs;
    } else if (id != accumulator && !body[id].is<Literal>() && !body[id].is<Apply>()) {
      return false;
    }
  }
  std::vector<bool> given(body.size());
  given[value] = true;
  return inputs <= kMostInputs && std::ranges::count(steps, accumulator) > 0 &&
         std::ranges::count(needed_by(body, stores_of(body), given), accumulator) == 0;
}

// The widest type that the region stores `value` in. What only a tail reads isn't rounded.
DType result_type_of(const ScalarProgram& body, int value) {
  std::optional<DType> widest;
  for (const int id : stores_of(body)) {
    if (body[id].operands[0] == value) widest = std::max(widest.value_or(body[id].dtype), body[id].dtype);
  }
  return widest && compute_type(*widest) == DType::kF32 ? *widest : DType::kF32;
}

// The accumulator, the inputs, and then the arithmetic that ends in `value`. Numbering it afresh lets regions that
// differ in their other work, or in where their loads stand, share a build.
ScalarProgram renumbered(const ScalarProgram& body, int value) {
  std::vector<int> order = needed_by(body, {value});
  std::ranges::stable_sort(order, {}, [&](int id) {
    return body[id].is<Accumulated>() ? 0 : body[id].is<Load>() ? 1 : 2;
  });
  std::vector<int> new_ids(body.size());
  ScalarProgram program;
  for (const int id : order) {
    new_ids[id] = static_cast<int>(program.size());
    for (int& operand : program.emplace_back(body[id]).operands) operand = new_ids[operand];
  }
  return program;
}

double instructions_for(const Instruction& instruction) {
  if (instruction.is<Literal>()) return 0;
  const auto* apply = instruction.as<Apply>();
  if (apply == nullptr) return 1;
  const Function function = apply->function;
  return is_transcendental(function) || function == kDiv || function == kRem || function == kSqrt ? 12 : 1;
}

std::string finish_text(const Region& region, const ScalarProgram& program) {
  KernelWriter writer(region);
  ProgramPrinter printer(writer, program, 2, region.domain[2], 1);
  std::vector<std::string> parameters;
  std::string statements;
  const auto count = static_cast<int>(program.size());
  for (int id = 0; id < count; ++id) {
    const Instruction& step = program[id];
    if (step.is<Accumulated>() || step.is<Load>()) {
      parameters.push_back("f32 " + printer.value(id));
    } else if (step.applies(kSigmoid) && step.dtype == DType::kF32) {
      statements += fmt::format("    const f32 {} = branchless_sigmoid({});\n", printer.value(id),
                                printer.value(step.operands[0]));
    } else {
      statements += printer.statements({id}, "    ");
    }
  }
  return fmt::format("  static BRAZE_FN f32 finish({}) {{\n{}    return {};\n  }}\n", join(parameters), statements,
                     printer.value(count - 1));
}

std::string input_text(const EpilogueInput& input) {
  constexpr std::array kExtents{"kScalar", "kRow", "kColumn", "kTile"};
  return fmt::format("Input<Extent::{}, {}>", kExtents[static_cast<size_t>(input.extent)], name_of(input.dtype));
}

}  // namespace

bool is_aligned(const MatrixRef& matrix, Dim contiguous, DType dtype) {
  const int64_t size = size_of(dtype);
  return std::ranges::all_of(
      std::array{matrix.data.offset, matrix.leading_stride * size, matrix.batch_stride * size, contiguous * size},
      [](Dim bytes) { return exact_div(bytes, kBufferAlignment).has_value(); });
}

Epilogue longest_epilogue(const Region& region) {
  auto value = static_cast<int>(region.body.size()) - 1;
  while (value > accumulator_of(region.body) && !can_end_epilogue(region, value)) --value;
  Epilogue epilogue{.value = value, .result_type = result_type_of(region.body, value)};
  const ScalarProgram program = renumbered(region.body, value);
  for (const Instruction& instruction : program) {
    if (const std::optional<EpilogueInput> input = as_input(region, instruction)) epilogue.inputs.push_back(*input);
    epilogue.instructions += instructions_for(instruction);
  }
  epilogue.members =
      fmt::format("  using Result = {};\n  using Inputs = InputList<{}>;\n\n{}", name_of(epilogue.result_type),
                  join(epilogue.inputs, ", ", input_text), finish_text(region, program));
  return epilogue;
}

}  // namespace braze
