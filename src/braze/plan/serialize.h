// A Plan as JSON, with its kernels' images beside it.
#pragma once

#include <string>
#include <string_view>

#include "braze/plan/plan.h"

namespace braze {

struct SerializedPlan {
  std::string metadata;
  std::string kernels;  // the images, end to end
};

SerializedPlan serialize(const Plan& plan);

// Only an optional field may be absent. An unknown one is an Error, since ignoring it could change what the plan means.
// The plan's indices are not checked: find_flaw does that.
Plan deserialize(std::string_view metadata, std::string_view kernels);

}  // namespace braze
