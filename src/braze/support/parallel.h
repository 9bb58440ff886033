// Coarse parallelism for compile-time work: building kernels, converting weights.
#pragma once

#include <cstdint>
#include <functional>

namespace braze {

// The cores that this process may run on.
int core_count();

// Calls `task` for 0 to count - 1 on up to `threads` threads, the caller's included. After a task throws, no more
// start, and the exception is rethrown once the running ones end.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& task);

}  // namespace braze
