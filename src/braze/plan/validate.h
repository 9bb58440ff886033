// The structural rules of a Plan, which the runtime relies on without checking again.
#pragma once

#include <optional>
#include <string>

#include "braze/plan/plan.h"

namespace braze {

// The first broken rule, such as an index out of range or a buffer that a launch uses but doesn't list.
std::optional<std::string> find_flaw(const Plan& plan);

}  // namespace braze
