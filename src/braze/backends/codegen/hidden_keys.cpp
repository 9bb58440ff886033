// Finds, in attention's score program, a test for keys that are masked for a whole band of queries.
#include <algorithm>

#include "braze/backends/codegen/attention_functors.h"
#include "braze/backends/codegen/program_printer.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using enum Function;

constexpr int kQuery = 1;

// Conditions are C expressions. The empty one is "can't tell".
std::string both(const std::string& a, const std::string& b) {
  if (a.empty() || b.empty()) return "";
  return a == "true" ? b : b == "true" ? a : fmt::format("({} && {})", a, b);
}

std::string either(const std::string& a, const std::string& b) {
  return a.empty() ? b : b.empty() ? a : fmt::format("({} || {})", a, b);
}

class MaskAnalysis {
 public:
  explicit MaskAnalysis(const ScalarProgram& score) : score_(score) {
    for (const Instruction& instruction : score) {
      const Dim* expression = instruction.expression();
      const auto operand_varies = [&](int operand) { return varies_[operand]; };
      varies_.push_back(instruction.is<Accumulated>() || (expression != nullptr && expression->uses_index(kQuery)) ||
                        std::ranges::any_of(instruction.operands, operand_varies));
    }
  }

  // The instructions whose values, at the first query and at the last, the conditions refer to.
  const std::vector<int>& probes() const { return probes_; }

  std::string hidden(int id) {
    const Instruction& instruction = score_[id];
    const std::vector<int>& x = instruction.operands;
    if (!is_float(instruction.dtype) || ++steps_ > kMaxSteps) return "";
    if (const auto* literal = instruction.as<Literal>()) return literal->real <= kHiddenScore ? "true" : "";
    if (!varies_[id]) return fmt::format("first.{} <= kHiddenScore", probe(id));
    if (instruction.applies(kCast)) return hidden(x[0]);
    if (instruction.applies(kAdd)) return either(hidden(x[0]), hidden(x[1]));
    if (instruction.applies(kMin)) return either(hidden(x[0]), hidden(x[1]));
    if (!instruction.applies(kSelect)) return "";
    const auto through = [&](bool branch) {
      const std::string value = hidden(x[branch ? 1 : 2]);
      return value.empty() ? value : both(always(x[0], branch), value);
    };
    return either(through(true), through(false));
  }

 private:
  static constexpr int kMaxSteps = 200;

  std::string probe(int id) {
    if (std::ranges::count(probes_, id) == 0) probes_.push_back(id);
    return fmt::format("v{}", id);
  }

  // Whether it is an integer of the form a + b * query.
  bool is_linear(int id, int depth = 0) const {
    const Instruction& instruction = score_[id];
    if (!varies_[id]) return true;
    if (const auto* position = instruction.as<Position>()) {
      return instruction.operands.empty() && std::ranges::all_of(position->value.terms(), [](const Term& term) {
               const auto uses =
                   std::ranges::count_if(term.atoms, [](const Atom* atom) { return to_dim(atom).uses_index(kQuery); });
               const auto is_query = [](const Atom* atom) {
                 return atom->kind == AtomKind::kIndex && atom->id == kQuery;
               };
               return uses == 0 || (uses == 1 && std::ranges::any_of(term.atoms, is_query));
             });
    }
    return instruction.dtype == DType::kI64 && depth < 4 && (instruction.applies(kAdd) || instruction.applies(kSub)) &&
           std::ranges::all_of(instruction.operands, [&](int operand) { return is_linear(operand, depth + 1); });
  }

  // That the bool `id` is `wanted` for every query of the band.
  std::string always(int id, bool wanted) {
    const Instruction& instruction = score_[id];
    const std::vector<int>& x = instruction.operands;
    const char* sign = wanted ? "" : "!";
    if (++steps_ > kMaxSteps) return "";
    if (!varies_[id]) return fmt::format("{}first.{}", sign, probe(id));
    if (instruction.applies(kNot)) return always(x[0], !wanted);
    if (instruction.applies(kAnd) || instruction.applies(kOr)) {
      const std::string a = always(x[0], wanted);
      const std::string b = always(x[1], wanted);
      return instruction.applies(kAnd) == wanted ? both(a, b) : either(a, b);
    }
    // A comparison of linear values changes at most once along the queries.
    const bool compares = instruction.applies(kLess) || instruction.applies(kLessEqual);
    if (!compares || !is_linear(x[0]) || !is_linear(x[1])) return "";
    return fmt::format("({0}first.{1} && {0}last.{1})", sign, probe(id));
  }

  const ScalarProgram& score_;
  std::vector<bool> varies_;  // with the query, or with the product
  std::vector<int> probes_;
  int steps_ = 0;
};

}  // namespace

void write_hidden_keys(KernelWriter& writer) {
  const Region& region = writer.region();
  const ScalarProgram& score = region.attention().score;
  MaskAnalysis analysis(score);
  const std::string condition = analysis.hidden(static_cast<int>(score.size()) - 1);
  writer.add_member(fmt::format("  static constexpr bool kHidesKeys = {};\n", !condition.empty()));
  if (condition.empty()) return;
  ProgramPrinter printer(writer, score, 2, region.attention().keys, 1);
  const std::vector<int>& probes = analysis.probes();
  const auto field = [&](int id) { return fmt::format("{} v{};", name_of(compute_type(score[id].dtype)), id); };
  writer.add_member(
      fmt::format("  static constexpr f32 kHiddenScore = {:#}f;\n"
                  "  struct Probes {{ {} }};\n"
                  "  BRAZE_FN Probes probe(i64 i0, i64 i1, i64 i2) const {{\n{}    return {{{}}};\n  }}\n"
                  "  BRAZE_FN bool hides(i64 i0, i64 first_query, i64 last_query, i64 i2) const {{\n"
                  "    const Probes first = probe(i0, first_query, i2), last = probe(i0, last_query, i2);\n"
                  "    return {};\n  }}\n",
                  kHiddenScore, join(probes, " ", field), printer.statements(needed_by(score, probes), "    "),
                  join(probes, ", ", [&](int id) { return printer.value(id); }), condition));
}

}  // namespace braze
