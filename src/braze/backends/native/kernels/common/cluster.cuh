// Thread block clusters: blocks that run at the same time, and can write to each other's shared memory.
#pragma once

#include "braze/backends/native/kernels/common/platform.cuh"

namespace braze {

// Every thread of the cluster must call these. A block's memory may be written only once it has started, which a first
// sync shows, and the work that needs no other block can go between that one's halves.
BRAZE_FN void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
BRAZE_FN void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
BRAZE_FN void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// The same place in the shared memory of block `rank`.
BRAZE_FN u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

BRAZE_FN void store_in_block(u32 address, u32 rank, const f32 (&values)[4]) {
  asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(in_block(address, rank)), "f"(values[0]),
               "f"(values[1]), "f"(values[2]), "f"(values[3])
               : "memory");
}

template <class T>
BRAZE_FN T* in_block(T* pointer, u32 rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(pointer) : "r"(rank));
  return pointer;
}

}  // namespace braze
