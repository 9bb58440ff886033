#include "braze/backends/codegen/program_printer.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace braze {
namespace {

std::string literal_text(const Literal& literal, DType dtype) {
  const std::string_view type = name_of(dtype);
  if (!is_float(dtype)) return fmt::format("{}({}ULL)", type, static_cast<uint64_t>(literal.integer));
  if (std::isnan(literal.real)) return fmt::format("op::not_a_number<{}>()", type);
  if (std::isinf(literal.real)) return fmt::format("{}op::infinity<{}>()", literal.real < 0 ? "-" : "", type);
  return dtype == DType::kF64 ? fmt::format("{:#}", literal.real)
                              : fmt::format("{:#}f", static_cast<float>(literal.real));
}

// `dim`, with the indices that `is_axis` picks counting vectors.
Dim in_vectors(Dim dim, const auto& is_axis, Dim extent, int lanes) {
  return substitute(dim, [&](const Atom& atom) -> std::optional<Dim> {
    if (atom.kind != AtomKind::kIndex || !is_axis(atom)) return std::nullopt;
    return Dim::index(atom.id, floor_div(extent, lanes)) * lanes + Dim::index(kLaneVariable, lanes);
  });
}

// Whether no vector along an axis of `extent` lies across two parts of a concat.
bool parts_are_whole_vectors(const ScalarProgram& program, Dim extent, int lanes) {
  const auto is_axis = [&](const Atom& atom) { return atom.id < kLaneVariable && atom.left == extent; };
  return std::ranges::none_of(program, [&](const Instruction& instruction) {
    const auto* test = instruction.as<IsNegative>();
    return test != nullptr &&
           floor_div(in_vectors(test->value, is_axis, extent, lanes), lanes).uses_index(kLaneVariable);
  });
}

}  // namespace

ProgramPrinter::ProgramPrinter(KernelWriter& writer, ScalarProgram program, int axis, Dim extent, int lanes)
    : writer_(writer), program_(std::move(program)), lanes_(lanes), kept_(program_.size()) {
  const auto is_axis = [&](const Atom& atom) { return atom.id == axis; };
  const bool branches = has_many_parts(program_);
  for (Instruction& instruction : program_) {
    bool varying = std::ranges::any_of(instruction.operands, [&](int operand) { return varies_[operand]; });
    if (Dim* dim = instruction.expression()) {
      *dim = in_vectors(*dim, is_axis, extent, lanes);
      // x < 0 just when x // lanes < 0, which is the same for all lanes if a concat's parts are whole vectors.
      if (instruction.is<IsNegative>() && !varies(floor_div(*dim, lanes))) *dim = floor_div(*dim, lanes);
      varying |= varies(*dim);
    }
    varying = lanes > 1 && !instruction.is<Fold>() && (varying || instruction.is<Accumulated>());
    if (const auto* check = instruction.as<CheckIndex>(); check != nullptr && varying) {
      per_lane_variables_.push_back(check->variable);
    }
    varies_.push_back(varying);
    const int condition = instruction.applies(Function::kSelect) ? instruction.operands[0] : -1;
    is_branch_.push_back(branches && condition >= 0 && program_[condition].is<IsNegative>() && !varies_[condition]);
  }
}

bool ProgramPrinter::varies(Dim dim) const {
  return dim.uses_index(kLaneVariable) ||
         std::ranges::any_of(per_lane_variables_, [&](int variable) { return dim.uses_index(variable); });
}

std::string ProgramPrinter::name(int instruction) const {
  return fmt::format("v{}{}", instruction, kept_[instruction] ? "[slot]" : "");
}

std::string ProgramPrinter::value(int instruction) const {
  return name(instruction) + (varies_[instruction] ? "[lane]" : "");
}

std::string ProgramPrinter::type(int instruction) const {
  return std::string(name_of(compute_type(program_[instruction].dtype)));
}

std::string ProgramPrinter::guard(const Instruction& instruction, size_t position) const {
  return instruction.operands.size() > position ? value(instruction.operands[position]) : "";
}

std::string ProgramPrinter::keep(int instruction, int slots) {
  kept_[instruction] = true;
  return fmt::format("{} v{}[{}]{};", type(instruction), instruction, slots,
                     varies_[instruction] ? fmt::format("[{}]", lanes_) : "");
}

std::optional<std::pair<std::string, std::string>> ProgramPrinter::as_vector(Dim offset) {
  const Dim first = offset - Dim::index(kLaneVariable, lanes_);
  if (lanes_ == 1 || varies(first)) return std::nullopt;
  int alignment = lanes_;
  while (!exact_div(first, alignment)) alignment /= 2;
  return std::pair(fmt::format("<{}, {}>", lanes_, alignment), writer_.integer(first));
}

bool ProgramPrinter::is_fetchable(int instruction) const {
  const auto* load = program_[instruction].as<Load>();
  if (load == nullptr || !program_[instruction].operands.empty() || !varies_[instruction]) return false;
  const Dim first = load->offset - Dim::index(kLaneVariable, lanes_);
  return !varies(first) && exact_div(first, lanes_) && lanes_ * size_of(program_[instruction].dtype) >= 4;
}

bool ProgramPrinter::is_fetchable_element(int instruction) const {
  const Instruction& load = program_[instruction];
  return !varies_[instruction] && load.is<Load>() && load.operands.empty() && is_float(load.dtype);
}

std::pair<std::string, std::string> ProgramPrinter::fetch(int instruction, std::string holder, bool streams) {
  holders_[instruction] = std::move(holder);
  const Load& load = *program_[instruction].as<Load>();
  const std::string type = fmt::format("RawVector<{}, {}>", name_of(program_[instruction].dtype), lanes_);
  const std::string buffer = writer_.read_buffer(load.buffer);
  if (!varies_[instruction]) {
    return {std::string(name_of(program_[instruction].dtype)),
            fmt::format("{}[{}]", buffer, writer_.integer(load.offset))};
  }
  return {type, fmt::format("{}::{}({} + ({}))", type, streams ? "streamed_from" : "at", buffer,
                            writer_.integer(load.offset - Dim::index(kLaneVariable, lanes_)))};
}

std::string ProgramPrinter::expression(int id) {
  const Instruction& instruction = program_[id];
  if (const auto* literal = instruction.as<Literal>()) return literal_text(*literal, instruction.dtype);
  if (const auto* product = instruction.as<Accumulated>()) {
    const int stride = writer_.region().products_per_point();
    if (!varies_[id]) return fmt::format("accumulated[{}]", product->part);
    return stride == 1 ? "accumulated[lane]" : fmt::format("accumulated[lane * {} + {}]", stride, product->part);
  }
  if (const auto* apply = instruction.as<Apply>()) {
    std::array<std::string, 3> x;
    for (size_t i = 0; i < instruction.operands.size(); ++i) x[i] = value(instruction.operands[i]);
    // Signed overflow is undefined, and the GPU's compiler makes use of that.
    constexpr std::array kWrapping{Function::kAdd, Function::kSub, Function::kMul, Function::kNeg};
    if (is_integer(instruction.dtype) && std::ranges::count(kWrapping, apply->function) > 0) {
      for (std::string& operand : x) operand = fmt::format("u64({})", operand);
    }
    if (apply->function == Function::kCast) return fmt::format("op::cast<{}>({})", name_of(instruction.dtype), x[0]);
    return fmt::format(fmt::runtime(info_of(apply->function).expression), x[0], x[1], x[2]);
  }
  std::string result;
  const auto* check = instruction.as<CheckIndex>();
  if (check != nullptr && check->negative == NegativeIndex::kNever) {
    result = fmt::format("op::clamp_index({}, {}, i{}{})", value(instruction.operands[0]),
                         writer_.integer(check->extent), check->variable, varies_[id] ? "[lane]" : "");
  } else if (check != nullptr) {
    result = fmt::format("op::check_index<{}>({}, {}, i{}{}, {})", check->negative == NegativeIndex::kFromEnd,
                         value(instruction.operands[0]), writer_.integer(check->extent), check->variable,
                         varies_[id] ? "[lane]" : "", writer_.fault_slot(check->site));
  } else {
    result = writer_.integer(*instruction.expression(), per_lane_variables_);
  }
  if (const auto* load = instruction.as<Load>())
    result = fmt::format("read({} + ({}))", writer_.read_buffer(load->buffer), result);
  if (instruction.is<IsNegative>()) result += " < 0";
  const std::string condition = guard(instruction, instruction.is<CheckIndex>() ? 1 : 0);
  return condition.empty() ? result : fmt::format("{0} ? {1}({2}) : {1}(0)", condition, type(id), result);
}

std::string ProgramPrinter::declaration(int id) const {
  return kept_[id] ? "" : fmt::format("{} v{}{}; ", type(id), id, varies_[id] ? fmt::format("[{}]", lanes_) : "");
}

std::string ProgramPrinter::for_lanes(int id) const {
  return varies_[id] ? fmt::format("BRAZE_LANES({}) ", lanes_) : "";
}

std::string ProgramPrinter::statement(int id) {
  const Instruction& instruction = program_[id];
  if (const auto* store = instruction.as<Store>()) {
    const int stored = instruction.operands[0];
    const std::string buffer = writer_.written_buffer(store->buffer);
    if (store->keeps_greatest) {
      return fmt::format("{}if ({}) keep_greatest({} + ({}), {});", for_lanes(id), guard(instruction, 1), buffer,
                         writer_.integer(store->offset, per_lane_variables_), value(stored));
    }
    const std::string condition = instruction.operands.size() > 1 ? fmt::format("if ({}) ", guard(instruction, 1)) : "";
    if (const auto vector = as_vector(store->offset); vector && varies_[stored]) {
      return condition + fmt::format("store{}({} + ({}), {});", vector->first, buffer, vector->second, name(stored));
    }
    return fmt::format("{}{}{}[{}] = narrow<{}>({});", for_lanes(id), condition, buffer, writer_.integer(store->offset),
                       name_of(instruction.dtype), value(stored));
  }
  if (holders_.contains(id) && !varies_[id])
    return fmt::format("const {} {} = widen({});", type(id), name(id), holders_.at(id));
  if (holders_.contains(id)) return fmt::format("{}{}.widen_into({});", declaration(id), holders_.at(id), name(id));
  std::string text;
  if (const auto* check = instruction.as<CheckIndex>()) {
    text = varies_[id] ? fmt::format("i64 i{}[{}] = {{}}; ", check->variable, lanes_)
                       : fmt::format("i64 i{} = 0; ", check->variable);
  }
  if (!varies_[id])
    return text + fmt::format("{}{} = {};", kept_[id] ? "" : "const " + type(id) + " ", name(id), expression(id));
  const auto* load = instruction.as<Load>();
  const bool guard_varies = !instruction.operands.empty() && varies_[instruction.operands[0]];
  if (const auto vector = load != nullptr && !guard_varies ? as_vector(load->offset) : std::nullopt) {
    const std::string condition = guard(instruction, 0);
    const std::string wide = fmt::format("load{}({}, {} + ({}));", vector->first, name(id),
                                         writer_.read_buffer(load->buffer), vector->second);
    return declaration(id) + (condition.empty() ? wide
                                                : fmt::format("if ({}) {{ {} }} else {{ {}{} = 0; }}", condition, wide,
                                                              for_lanes(id), value(id)));
  }
  return text + fmt::format("{}{}{} = {};", declaration(id), for_lanes(id), value(id), expression(id));
}

std::string ProgramPrinter::block(Scopes& scopes, int scope, const std::string& indent) {
  std::string text;
  for (const int id : scopes[scope]) {
    if (!is_branch_[id]) {
      text += fmt::format("{}{}\n", indent, statement(id));
      continue;
    }
    const std::vector<int>& operands = program_[id].operands;
    const auto side = [&](int operand) {
      const std::string inner = block(scopes, scope_of_side(id, operand), indent + "  ");
      return fmt::format("{{\n{0}{1}  {2}{3} = {4};\n{1}}}", inner, indent, for_lanes(id), value(id),
                         value(operands[operand]));
    };
    const std::string front = side(1);
    text += fmt::format("{}{}if ({}) {} else {}\n", indent, declaration(id), value(operands[0]), front, side(2));
  }
  return text;
}

std::string ProgramPrinter::statements(const std::vector<int>& instructions, std::string_view indent) {
  Scopes scopes = into_scopes(program_, instructions, is_branch_);
  return block(scopes, kOutermostScope, std::string(indent));
}

int widest_vector(const ScalarProgram& program, Dim extent, int most, int64_t vector_bytes) {
  int64_t narrowest = 8;
  for (const Instruction& instruction : program) {
    if (instruction.is<Load>() || instruction.is<Store>()) narrowest = std::min(narrowest, size_of(instruction.dtype));
  }
  auto lanes = static_cast<int>(std::min<int64_t>(vector_bytes / narrowest, most));
  while (!exact_div(extent, lanes)) lanes /= 2;
  // A compiler's time grows with the square of the loops over lanes that follow one another.
  constexpr size_t kMostVectorInstructions = 192;
  if (!has_many_parts(program)) return program.size() > kMostVectorInstructions ? 1 : lanes;
  while (lanes > 1 && !parts_are_whole_vectors(program, extent, lanes)) lanes /= 2;
  return lanes;
}

}  // namespace braze
