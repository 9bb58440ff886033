// Checks each candidate of a request against the reference, then times those that are right.
#pragma once

#include "braze/tuner/protocol.h"

namespace braze::worker {

// Until the other end is gone. Tells the channel all that happens, and then ends the process.
[[noreturn]] void serve(const Channel& channel);

}  // namespace braze::worker
