// TMA, Hopper's bulk copies, and the mbarriers that it signals.
#pragma once

#include "braze/backends/native/kernels/common/cluster.cuh"

namespace braze {

// A CUtensorMap.
struct alignas(64) TensorMap {
  u64 opaque[16];

  BRAZE_FN void prefetch() const { asm volatile("prefetch.tensormap [%0];" ::"l"(this) : "memory"); }
};

template <int kCount>
struct TensorMaps {
  TensorMap map[kCount];
};

// An mbarrier in shared memory. A phase ends when all its arrivals, and all the bytes that they announced, have come.
struct Mbarrier {
  u32 address;

  BRAZE_FN void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  // Between initialising barriers and the sync after which others use them.
  static BRAZE_FN void publish() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  BRAZE_FN void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

  BRAZE_FN void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  // At the same barrier of another block of the cluster.
  BRAZE_FN void arrive_in_block(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank)) : "memory");
  }

  // Until the phase of this parity has ended. On a new barrier, parity 1 has.
  BRAZE_FN void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address),
        "r"(parity)
        : "memory");
  }
};

// Stores 16 bytes in block `rank` of the cluster, and counts them at its barrier.
BRAZE_FN void send_to_block(u32 rank, u32 to, const f32 (&values)[4], Mbarrier arrived) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
                   in_block(to, rank)),
               "r"(in_block(arrived.address, rank)), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
               : "memory");
}

// Starts copying the box at these coordinates to `to`, in each of the cluster's kBlocks blocks, and counts its bytes
// at `arrived` in each.
#define BRAZE_TMA_LOAD(rank, coordinates, ...)                                              \
  if constexpr (kBlocks == 1) {                                                             \
    asm volatile("cp.async.bulk.tensor." rank                                               \
                 ".shared::cluster.global.mbarrier::complete_tx::bytes"                     \
                 " [%0], [%1, " coordinates "], [%2];" ::"r"(to),                           \
                 "l"(&map), "r"(arrived.address), "n"(0), __VA_ARGS__                       \
                 : "memory");                                                               \
  } else {                                                                                  \
    asm volatile("cp.async.bulk.tensor." rank                                               \
                 ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"  \
                 " [%0], [%1, " coordinates "], [%2], %3;" ::"r"(to),                       \
                 "l"(&map), "r"(arrived.address), "h"(u16((1 << kBlocks) - 1)), __VA_ARGS__ \
                 : "memory");                                                               \
  }

template <int kBlocks>
BRAZE_FN void tma_load(u32 to, const TensorMap& map, Mbarrier arrived, int x0, int x1, int x2) {
  BRAZE_TMA_LOAD("3d", "{%4, %5, %6}", "r"(x0), "r"(x1), "r"(x2))
}

template <int kBlocks>
BRAZE_FN void tma_load(u32 to, const TensorMap& map, Mbarrier arrived, int x0, int x1, int x2, int x3, int x4) {
  BRAZE_TMA_LOAD("5d", "{%4, %5, %6, %7, %8}", "r"(x0), "r"(x1), "r"(x2), "r"(x3), "r"(x4))
}

#undef BRAZE_TMA_LOAD

// The same for plain bytes, in sixteens.
BRAZE_FN void tma_load_bytes(u32 to, const void* from, u32 bytes, Mbarrier arrived) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
               "l"(from), "r"(bytes), "r"(arrived.address)
               : "memory");
}

// Brings a box as far as L2.
BRAZE_FN void tma_prefetch(const TensorMap& map, int x0, int x1, int x2, int x3, int x4) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map), "r"(x0), "r"(x1),
               "r"(x2), "r"(x3), "r"(x4));
}

}  // namespace braze

#define BRAZE_KERNEL_WITH_MAPS(symbol)                                                                    \
  BRAZE_ENTRY(symbol)                                                                                     \
  (const __grid_constant__ Region region, const __grid_constant__ TensorMaps<kLaunch.tensor_maps> maps) { \
    enter_kernel<kLaunch>();                                                                              \
    skeleton<kConfig>(region, maps.map);                                                                  \
  }
