// wgmma: four warps multiply 64 x 16 by 16 x N together, asynchronously, with B in shared memory. sm_90a only.
//
// Warp w of the warpgroup holds rows 16w to 16w + 15 of the result, as N / 8 tiles in mma.sync's layout.
#pragma once

#include "braze/backends/native/kernels/common/tiles.cuh"

namespace braze {

// A whole warpgroup gives up or takes registers, until each of its threads has kCount.
template <int kCount>
BRAZE_FN void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
BRAZE_FN void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Where an operand lies. `address` may be a multiple of 32 bytes into a tile's first row. `next_tile_bytes` counts only
// for a transposed B wider than one tile.
BRAZE_FN u64 smem_descriptor(u32 address, u32 next_tile_bytes = 16) {
  constexpr u64 kSwizzle128 = u64(1) << 62;
  constexpr u64 kEightRows = u64(8 * kSwizzleRowBytes >> 4) << 32;
  return kSwizzle128 | kEightRows | u64(next_tile_bytes >> 4) << 16 | (address & 0x3FFFF) >> 4;
}

BRAZE_FN u64 advanced(u64 operand, u32 bytes) { return operand >> 32 << 32 | (u32(operand) + (bytes >> 4)); }

// Before the first product, and after any other write to its registers.
BRAZE_FN void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
BRAZE_FN void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
BRAZE_FN void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The compiler doesn't know that products end at the wait, and this keeps it from moving a use of them across.
template <int kTiles>
BRAZE_FN void pin(f32 (&sums)[kTiles][4]) {
  BRAZE_UNROLL for (int tile = 0; tile < kTiles; ++tile) {
    BRAZE_LANES(4) asm volatile("" : "+f"(sums[tile][lane])::"memory");
  }
}

template <int kFragments>
BRAZE_FN void pin(u32 (&fragments)[kFragments][4]) {
  BRAZE_UNROLL for (int fragment = 0; fragment < kFragments; ++fragment) {
    BRAZE_LANES(4) asm volatile("" : "+r"(fragments[fragment][lane])::"memory");
  }
}

// Makes this thread's writes to shared memory visible to wgmma and to TMA.
BRAZE_FN void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Every accumulator is a numbered operand of the instruction, so there is an overload for each N in use.
// clang-format off
#define BRAZE_TILE(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define BRAZE_SUMS8 BRAZE_TILE(0)
#define BRAZE_SUMS16 BRAZE_SUMS8, BRAZE_TILE(1)
#define BRAZE_SUMS32 BRAZE_SUMS16, BRAZE_TILE(2), BRAZE_TILE(3)
#define BRAZE_SUMS48 BRAZE_SUMS32, BRAZE_TILE(4), BRAZE_TILE(5)
#define BRAZE_SUMS64 BRAZE_SUMS48, BRAZE_TILE(6), BRAZE_TILE(7)
#define BRAZE_SUMS80 BRAZE_SUMS64, BRAZE_TILE(8), BRAZE_TILE(9)
#define BRAZE_SUMS96 BRAZE_SUMS80, BRAZE_TILE(10), BRAZE_TILE(11)
#define BRAZE_SUMS112 BRAZE_SUMS96, BRAZE_TILE(12), BRAZE_TILE(13)
#define BRAZE_SUMS128 BRAZE_SUMS112, BRAZE_TILE(14), BRAZE_TILE(15)
#define BRAZE_SUMS144 BRAZE_SUMS128, BRAZE_TILE(16), BRAZE_TILE(17)
#define BRAZE_SUMS160 BRAZE_SUMS144, BRAZE_TILE(18), BRAZE_TILE(19)
#define BRAZE_SUMS176 BRAZE_SUMS160, BRAZE_TILE(20), BRAZE_TILE(21)
#define BRAZE_SUMS192 BRAZE_SUMS176, BRAZE_TILE(22), BRAZE_TILE(23)
#define BRAZE_SUMS208 BRAZE_SUMS192, BRAZE_TILE(24), BRAZE_TILE(25)
#define BRAZE_SUMS224 BRAZE_SUMS208, BRAZE_TILE(26), BRAZE_TILE(27)
#define BRAZE_SUMS240 BRAZE_SUMS224, BRAZE_TILE(28), BRAZE_TILE(29)
#define BRAZE_SUMS256 BRAZE_SUMS240, BRAZE_TILE(30), BRAZE_TILE(31)
#define BRAZE_NAMES8 "%0, %1, %2, %3"
#define BRAZE_NAMES16 BRAZE_NAMES8 ", %4, %5, %6, %7"
#define BRAZE_NAMES32 BRAZE_NAMES16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define BRAZE_NAMES48 BRAZE_NAMES32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define BRAZE_NAMES64 BRAZE_NAMES48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define BRAZE_NAMES80 BRAZE_NAMES64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define BRAZE_NAMES96 BRAZE_NAMES80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define BRAZE_NAMES112 BRAZE_NAMES96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define BRAZE_NAMES128 BRAZE_NAMES112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define BRAZE_NAMES144 BRAZE_NAMES128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define BRAZE_NAMES160 BRAZE_NAMES144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define BRAZE_NAMES176 BRAZE_NAMES160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define BRAZE_NAMES192 BRAZE_NAMES176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define BRAZE_NAMES208 BRAZE_NAMES192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define BRAZE_NAMES224 BRAZE_NAMES208 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define BRAZE_NAMES240 BRAZE_NAMES224 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define BRAZE_NAMES256 BRAZE_NAMES240 ", %120, %121, %122, %123, %124, %125, %126, %127"

#define BRAZE_WGMMA_OF(k, type, n, accumulates, operands, ...)                                              \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " accumulates ", 0; wgmma.mma_async.sync.aligned.m64n" #n    \
               k ".f32." type "." type " {" BRAZE_NAMES##n "}, " operands "; }" : BRAZE_SUMS##n : __VA_ARGS__)
#define BRAZE_WGMMA(...)                                                          \
  if constexpr (kSame<Half, f16>) { BRAZE_WGMMA_OF("k16", "f16", __VA_ARGS__); } \
  else { BRAZE_WGMMA_OF("k16", "bf16", __VA_ARGS__); }

// sums = a b, or sums += a b. With A in shared memory, B is stored [N, K]. With A in registers, B is that too, or with
// kTransposed [K, N]. x0 to x6 are the names of the operands that follow the accumulators.
#define BRAZE_PRODUCTS(n, x0, x1, x2, x3, x4, x5, x6)                                                        \
  template <class Half>                                                                                      \
  BRAZE_FN void wgmma(f32 (&sums)[n / 8][4], u64 a, u64 b, bool accumulates) {                               \
    if constexpr (kSame<Half, e4m3x2>) {                                                                     \
      BRAZE_WGMMA_OF("k32", "e4m3", n, x0, x1 ", " x2 ", p, 1, 1", "r"(int(accumulates)), "l"(a), "l"(b));   \
    } else {                                                                                                 \
      BRAZE_WGMMA(n, x0, x1 ", " x2 ", p, 1, 1, 0, 0", "r"(int(accumulates)), "l"(a), "l"(b))                \
    }                                                                                                        \
  }                                                                                                          \
  template <class Half, bool kTransposed>                                                                    \
  BRAZE_FN void wgmma(f32 (&sums)[n / 8][4], const u32 (&a)[4], u64 b, bool accumulates) {                   \
    BRAZE_WGMMA(n, x0, "{" x1 ", " x2 ", " x3 ", " x4 "}, " x5 ", p, 1, 1, " x6, "r"(int(accumulates)),      \
                "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(kTransposed)))                   \
  }

BRAZE_PRODUCTS(8, "%4", "%5", "%6", "%7", "%8", "%9", "%10")
BRAZE_PRODUCTS(16, "%8", "%9", "%10", "%11", "%12", "%13", "%14")
BRAZE_PRODUCTS(32, "%16", "%17", "%18", "%19", "%20", "%21", "%22")
BRAZE_PRODUCTS(48, "%24", "%25", "%26", "%27", "%28", "%29", "%30")
BRAZE_PRODUCTS(64, "%32", "%33", "%34", "%35", "%36", "%37", "%38")
BRAZE_PRODUCTS(80, "%40", "%41", "%42", "%43", "%44", "%45", "%46")
BRAZE_PRODUCTS(96, "%48", "%49", "%50", "%51", "%52", "%53", "%54")
BRAZE_PRODUCTS(112, "%56", "%57", "%58", "%59", "%60", "%61", "%62")
BRAZE_PRODUCTS(128, "%64", "%65", "%66", "%67", "%68", "%69", "%70")
BRAZE_PRODUCTS(144, "%72", "%73", "%74", "%75", "%76", "%77", "%78")
BRAZE_PRODUCTS(160, "%80", "%81", "%82", "%83", "%84", "%85", "%86")
BRAZE_PRODUCTS(176, "%88", "%89", "%90", "%91", "%92", "%93", "%94")
BRAZE_PRODUCTS(192, "%96", "%97", "%98", "%99", "%100", "%101", "%102")
BRAZE_PRODUCTS(208, "%104", "%105", "%106", "%107", "%108", "%109", "%110")
BRAZE_PRODUCTS(224, "%112", "%113", "%114", "%115", "%116", "%117", "%118")
BRAZE_PRODUCTS(240, "%120", "%121", "%122", "%123", "%124", "%125", "%126")
BRAZE_PRODUCTS(256, "%128", "%129", "%130", "%131", "%132", "%133", "%134")
// clang-format on

}  // namespace braze
