#include "braze/backends/codegen/branches.h"

#include <algorithm>

namespace braze {

bool has_many_parts(const ScalarProgram& program) {
  constexpr int kMostFlatTests = 12;
  return std::ranges::count_if(program, &Instruction::is<IsNegative>) > kMostFlatTests;
}

Scopes into_scopes(const ScalarProgram& program, const std::vector<int>& instructions,
                   const std::vector<bool>& is_branch) {
  constexpr int kUnused = -1;
  std::vector<bool> is_listed(program.size());
  for (const int id : instructions) is_listed[id] = true;
  std::vector<int> scopes(program.size(), kUnused);
  // A scope has a lower number than those around it.
  const auto around_both = [&](int a, int b) {
    while (a != b) {
      int& inner = a < b ? a : b;
      inner = scopes[inner / 2];
    }
    return a;
  };
  for (auto id = static_cast<int>(program.size()); id-- > 0;) {
    if (!is_listed[id] || scopes[id] == kUnused) scopes[id] = kOutermostScope;
    for (int position = 0; const int operand : program[id].operands) {
      const int use = is_listed[id] && is_branch[id] && position > 0 ? scope_of_side(id, position) : scopes[id];
      scopes[operand] = scopes[operand] == kUnused ? use : around_both(scopes[operand], use);
      ++position;
    }
  }
  Scopes result;
  for (const int id : instructions) result[scopes[id]].push_back(id);
  return result;
}

}  // namespace braze
