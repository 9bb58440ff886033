// Copies of bytes that a run reads once. They are the first to leave L2, which then keeps all else.
#pragma once

#include "braze/backends/native/kernels/common/tma.cuh"

namespace braze {

class StreamingCopies {
 public:
  BRAZE_FN StreamingCopies() { asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy_)); }

  // As cp_async.
  BRAZE_FN void start(u32 to, const void* from, bool exists) const {
    asm volatile(
        "{ .reg .pred absent; setp.eq.b32 absent, %2, 0; "
        "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, absent, %3; }" ::"r"(to),
        "l"(from), "r"(int(exists)), "l"(policy_)
        : "memory");
  }

  // The same, but it does nothing unless they are wanted. A branch would split the loop around it.
  BRAZE_FN void start_if(bool wanted, u32 to, const void* from) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %3; }" ::"r"(
            to),
        "l"(from), "r"(int(wanted)), "l"(policy_)
        : "memory");
  }

  // As tma_load.
  BRAZE_FN void start(u32 to, const TensorMap& map, Mbarrier arrived, int x0, int x1, int x2) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%4, %5, %6}], [%2], %3;" ::"r"(to),
        "l"(&map), "r"(arrived.address), "l"(policy_), "r"(x0), "r"(x1), "r"(x2)
        : "memory");
  }

 private:
  u64 policy_ = 0;
};

}  // namespace braze
