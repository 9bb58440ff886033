// OpenBLAS, loaded when a model first needs it. It is set to one thread, since Braze's own pool splits the work.
#pragma once

#include <string>

#include "braze/plan/host_abi.h"

namespace braze {

// Both fail, saying how to install it, if it is missing.
const HostServices& openblas_services();
// Its version and path.
std::string describe_openblas();

}  // namespace braze
