// cuBLASLt doesn't read Braze's packed weights. So a generated kernel dequantizes a slice of the channels into a
// workspace of bounded size, the library multiplies by that slice, and so on to the last.
#pragma once

#include "braze/backends/backend.h"

namespace braze {

std::vector<Candidate> dequantizing_gemms(const Region& region, const Workload& workload);

}  // namespace braze
