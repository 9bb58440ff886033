#pragma once

#include <cstdint>

namespace braze {

// This thread's calls of operator new, which model_test.cpp replaces.
inline thread_local int64_t allocations = 0;

}  // namespace braze
