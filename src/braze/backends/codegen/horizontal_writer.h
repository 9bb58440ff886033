// Joins the members of a horizontal fusion into kernels, on disjoint ranges of blocks. Members with one source are of a
// kind: they share its code, and a table in the kernel's arguments holds what they differ in.
#pragma once

#include <functional>
#include <vector>

#include "braze/backends/codegen/kernel_writer.h"

namespace braze {

// Finishes the writer of one member. All members must take the same threads to a block, and no scratch memory.
using MemberWriter = std::function<PlannedLaunch(KernelWriter&)>;

// One launch, unless its arguments or its code would be too large.
std::vector<PlannedLaunch> write_horizontal(const Region& fusion, const ConfigText& config,
                                            const MemberWriter& write_member);

}  // namespace braze
