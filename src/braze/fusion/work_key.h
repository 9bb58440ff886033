// Tells which regions can share their kernels and their launches' sizes.
#pragma once

#include <string>

#include "braze/fusion/region.h"

namespace braze {

// Equal only for regions that do the same work. Their text alone won't do: a model may name a dimension "past + seq" or
// "8", which prints as the sum or the number does.
std::string work_key(const Region& region);

}  // namespace braze
