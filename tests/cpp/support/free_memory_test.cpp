#include "braze/support/free_memory.h"

#include <gtest/gtest.h>

#include "braze/support/file.h"

namespace braze {
namespace {

TEST(FreeMemory, IsTheLeastThatTheMachineAndItsControlGroupsLeave) {
  const TemporaryFolder root;
  write_scratch_file(root / "proc/meminfo", "MemTotal: 99 kB\nMemAvailable: 10 kB\n");
  EXPECT_EQ(free_memory_bytes(root.path()), 10240);
  write_scratch_file(root / "proc/self/cgroup", "0::/jobs/mine\n");
  write_scratch_file(root / "sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  write_scratch_file(root / "sys/fs/cgroup/jobs/memory.max", "5000\n");
  write_scratch_file(root / "sys/fs/cgroup/jobs/memory.current", "3000\n");
  write_scratch_file(root / "sys/fs/cgroup/jobs/memory.stat", "anon 2500\ninactive_file 500\n");
  EXPECT_EQ(free_memory_bytes(root.path()), 2500);
  write_scratch_file(root / "proc/self/cgroup", "4:memory:/elsewhere\n");
  write_scratch_file(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n");
  EXPECT_EQ(free_memory_bytes(root.path()), 700);
}

}  // namespace
}  // namespace braze
