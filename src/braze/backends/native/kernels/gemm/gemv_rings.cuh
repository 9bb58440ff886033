// The two ways in which a GEMV's weights reach shared memory. A unit is one strip of one slice. Warps take the slices
// in turn, and each goes through all the block's strips of its slice before its next.
#pragma once

#include "braze/backends/native/kernels/common/pipeline.cuh"
#include "braze/backends/native/kernels/common/tiles.cuh"
#include "braze/backends/native/kernels/gemm/gemv_configs.h"

namespace braze {

struct GemvShare {
  int first_strip;  // among all the weights
  int strips;
  int first_slice;  // of this warp
};

// Among those of a stage. A stage of a warp's own ring has just one.
template <GemvTiling T>
BRAZE_FN u32 own_unit() {
  return T.has_producer ? threadIdx.x / kWarpSize : 0;
}

// Each warp copies its own units with cp.async, and meets no other.
template <auto C, class Loader>
class WarpRings {
  static constexpr GemvTiling T = C.tiling;
  static constexpr int kUnits = T.ring_units, kUnitBytes = C.unit().bytes, kStride = T.warps * T.split_k;

 public:
  BRAZE_FN WarpRings(const auto& region, u32 start, const GemvShare& share)
      : loader_(region, share.first_strip, share.strips),
        ring_(start + threadIdx.x / kWarpSize * kUnits * kUnitBytes),
        first_slice_(share.first_slice),
        // The shuffle hides its value, so that each strip keeps a branch of its own. In straight code the assembler
        // waits for all the strips before it multiplies the first, and runs out of registers.
        strips_(shuffle(share.strips, 0)) {}

  BRAZE_FN void wait_for_launch() const {
    BRAZE_UNROLL for (int unit = 0; unit < T.lead_units; ++unit) start_loading(unit, first_slice_, unit);
    pdl_wait();
  }

  BRAZE_FN void fill() const {
    BRAZE_UNROLL for (int unit = T.lead_units; unit < kUnits - 1; ++unit) start_loading(unit, first_slice_, unit);
  }

  static BRAZE_FN bool has_turn(int slice) { return slice < T.slices; }

  BRAZE_FN void take(int slice, int strip, const auto& use) {
    cp_async_wait<kUnits - 2>();
    __syncwarp();
    start_loading(spare_, slice, strip + kUnits - 1);
    if (strip < strips_) use(ring_ + place_ * kUnitBytes);
    spare_ = place_;
    place_ = next_stage<kUnits>(place_);
  }

  // After it, the warp may use ring_units units of memory for itself.
  static BRAZE_FN void drain() {
    cp_async_wait<0>();
    __syncwarp();
  }

 private:
  // `unit` counts from the first strip of `slice`.
  BRAZE_FN void start_loading(int place, int slice, int unit) const {
    slice += unit / T.strips * kStride;
    loader_.start_loading(ring_ + place * kUnitBytes, slice, unit % T.strips, slice < T.slices);
    cp_async_commit();
  }

  Loader loader_;
  u32 ring_;
  int first_slice_;
  int strips_;
  int place_ = 0;
  int spare_ = kUnits - 1;
};

// One more warp fills a ring for the whole block through TMA. A stage has a unit for each of the other warps, which
// then spend no instruction on copies, and so can catch up with what landed while they waited for the rows.
template <auto C, class Loader>
class BlockRing {
  static constexpr GemvTiling T = C.tiling;
  static constexpr int kStageBytes = T.warps * C.unit().bytes, kMbarriersStart = T.mbarriers_start(C.unit());
  static constexpr int kConsumerThreads = T.threads();
  using Ring = Pipeline<T.ring_units, 1>;
  static_assert(T.split_k == 1 && T.lead_units <= T.ring_units);

 public:
  BRAZE_FN BlockRing(const auto& /*region*/, u32 start, const GemvShare& share)
      : start_(start), ring_{start + kMbarriersStart}, share_(share) {
    share_.strips = shuffle(share.strips, 0);  // as in WarpRings
  }

  // The whole block calls it. It returns false to the producer's warp, once that has asked for all the weights.
  BRAZE_FN bool start(const TensorMap* maps) const {
    if (threadIdx.x == kConsumerThreads) {
      BRAZE_LANES(C.maps()) maps[lane].prefetch();
    } else if (threadIdx.x % kWarpSize == 0) {
      ring_.template initialize<T.warps>(threadIdx.x / kWarpSize, 1, T.warps);
      Mbarrier::publish();
    }
    __syncthreads();
    if (threadIdx.x == kConsumerThreads) produce(maps);
    return threadIdx.x < kConsumerThreads;
  }

  // The producer's end counts as its signal, so the next launch starts to load as this one's last loads land.
  static BRAZE_FN void wait_for_launch() {
    pdl_wait();
    pdl_launch_dependents();
  }

  static BRAZE_FN void fill() {}

  BRAZE_FN bool has_turn(int slice) const { return slice < ceil_div(T.slices, T.warps) * T.warps; }

  BRAZE_FN void take(int slice, int strip, const auto& use) {
    if (strip >= share_.strips) return;
    ring_.wait_until_full(cursor_);
    if (T.slices % T.warps == 0 || slice < T.slices) use(start_ + cursor_.stage * kStageBytes);
    __syncwarp();
    ring_.release(cursor_.stage);
    cursor_.advance();
  }

  static BRAZE_FN void drain() { named_barrier_sync<kConsumerThreads>(1); }

 private:
  // No more than lead_units stages are under way, since the rows, and every store, queue behind them.
  BRAZE_FN void produce(const TensorMap* maps) const {
    typename Ring::Cursor next, oldest;
    int asked = 0;
    _Pragma("unroll 1") for (int slice = 0; slice < T.slices; slice += T.warps) {
      _Pragma("unroll 1") for (int strip = 0; strip < share_.strips; ++strip, ++asked, next.advance()) {
        if (asked >= T.lead_units) {
          ring_.wait_until_full(oldest);
          oldest.advance();
        }
        if (asked >= T.ring_units) ring_.wait_until_empty(next);
        Loader::load_stage(start_ + next.stage * kStageBytes, maps, ring_.full(next.stage), slice,
                           share_.first_strip + strip);
      }
    }
  }

  u32 start_;
  Ring ring_;
  GemvShare share_;
  typename Ring::Cursor cursor_;
};

}  // namespace braze
