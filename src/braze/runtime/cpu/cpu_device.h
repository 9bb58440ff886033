// The CPU as a Device. Its work is done by the time that it has been submitted.
#pragma once

#include "braze/runtime/device.h"

namespace braze {

Device& cpu_device();

}  // namespace braze
