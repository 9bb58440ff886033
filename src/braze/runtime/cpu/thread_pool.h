// The threads that run CPU kernels. They persist, since a model's launches are microseconds apart.
#pragma once

#include <cstdint>
#include <functional>

namespace braze {

// $BRAZE_NUM_THREADS, else the cores that this process may use. The calling thread counts as one.
int cpu_thread_count();

// Calls `task` for 0 to count - 1, here and on the pool's threads. Any number of threads may call at once, and so may a
// forked child. After a task throws, no more start, and the exception is rethrown once the running ones end.
void run_tasks(int64_t count, const std::function<void(int64_t)>& task);

}  // namespace braze
