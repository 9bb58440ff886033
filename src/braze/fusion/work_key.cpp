#include "braze/fusion/work_key.h"

namespace braze {

// The region's text, and then the symbols of each expression in it.
std::string work_key(const Region& region) {
  std::string key = to_text(region);
  const auto add = [&](const std::vector<Dim>& expressions) {
    for (const Dim& expression : expressions) {
      for_each_variable(expression, [&](const Atom& atom) {
        if (atom.kind == AtomKind::kSymbol) key += fmt::format("{}:{}", atom.name.size(), atom.name);
      });
      key += ';';
    }
  };

  add(region.domain);
  if (region.multiplies_matrices()) add({region.depth()});
  if (const auto* attention = region.as<Attention>())
    add({attention->keys, attention->band.before.value_or(0), attention->band.after.value_or(0)});
  for (const RegionBuffer& buffer : region.buffers) add(buffer.type.shape);
  for (const Matrix& matrix : region.matrices()) add({matrix.base, matrix.row_stride, matrix.column_stride});
  for (const ScalarProgram* program : region.programs()) {
    for (const Instruction& instruction : *program) {
      if (const Dim* expression = instruction.expression()) add({*expression});
      if (const auto* check = instruction.as<CheckIndex>()) add({check->extent});
    }
  }
  if (const auto* fusion = region.as<HorizontalFusion>()) {
    for (const BoundRegion& member : fusion->members) add(member.region.domain);
  }
  return key;
}

}  // namespace braze
