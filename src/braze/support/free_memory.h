// How much memory there is for more work.
#pragma once

#include <cstdint>
#include <string>

namespace braze {

// What the machine has available, or less if a control group above this process allows less. `root` is where /proc and
// /sys are.
int64_t free_memory_bytes(const std::string& root = "");

}  // namespace braze
