// A concat of a few parts is printed as guarded loads and selects, so that the loads are in flight together. That makes
// each element test every part, and a compiler's time grow with the square of their number. So with many parts a select
// becomes an if, and what only one of its sides needs goes inside.
#pragma once

#include <climits>
#include <map>
#include <vector>

#include "braze/fusion/region.h"

namespace braze {

bool has_many_parts(const ScalarProgram& program);

// Instructions, in order, by the scope that they are printed in.
using Scopes = std::map<int, std::vector<int>>;
constexpr int kOutermostScope = INT_MAX;
// That of operand 1 or 2 of a select.
constexpr int scope_of_side(int select, int operand) { return 2 * select + operand - 1; }

// Puts each of `instructions` in the innermost scope that holds all its users. `is_branch` marks the selects with
// sides.
Scopes into_scopes(const ScalarProgram& program, const std::vector<int>& instructions,
                   const std::vector<bool>& is_branch);

}  // namespace braze
