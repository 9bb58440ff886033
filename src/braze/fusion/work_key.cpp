#include "braze/fusion/work_key.h"

namespace braze {
namespace {

// For each expression in a region's text, the symbols that it has.
class SymbolList {
 public:
  const std::string& text() const { return text_; }

  void add_region(const Region& region) {
    add(region.domain);
    if (region.multiplies_matrices()) add({region.depth()});
    if (region.is<Attention>()) add({region.keys()});
    for (const RegionBuffer& buffer : region.buffers) add(buffer.type.shape);
    for (const Matrix& matrix : region.matrices()) add({matrix.base, matrix.row_stride, matrix.column_stride});
    for (const ScalarProgram* program : region.programs()) add_program(*program);
    if (const auto* fusion = region.as<HorizontalFusion>()) {
      for (const BoundRegion& member : fusion->members) add(member.region.domain);
    }
  }

 private:
  void add_program(const ScalarProgram& program) {
    for (const Instruction& instruction : program) {
      if (const Dim* expression = instruction.expression()) add({*expression});
      if (const auto* check = instruction.as<CheckIndex>()) add({check->extent});
    }
  }

  void add(const std::vector<Dim>& expressions) {
    for (const Dim& expression : expressions) {
      for_each_variable(expression, [&](const Atom& atom) {
        if (atom.kind == AtomKind::kSymbol) text_ += fmt::format("{}:{}", atom.name.size(), atom.name);
      });
      text_ += ';';
    }
  }

  std::string text_;
};

}  // namespace

std::string work_key(const Region& region) {
  SymbolList symbols;
  symbols.add_region(region);
  return to_text(region) + symbols.text();
}

}  // namespace braze
