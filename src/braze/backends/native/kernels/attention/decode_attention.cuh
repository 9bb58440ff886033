// One new token of each sequence attends to its cache. The time goes into reading that, so a head of K and V is read
// once for all the queries of its GQA group, which are the rows of mma.sync.
//
// The keys are dealt out, 16 at a time, to the warps of kBlocks blocks. Each warp streams its own through a ring, which
// starts to fill before the launch before this one has ended. The new token never passes through the cache: its key and
// value are computed here, RoPE and all, stored for later steps, and merged in as one more part. The blocks are a
// cluster that merges in its first block, or with kParts they leave their rows to merge_attention.
#pragma once

#include "braze/backends/native/kernels/attention/merge_attention.cuh"
#include "braze/backends/native/kernels/common/tiles.cuh"
#include "braze/backends/native/kernels/common/tma.cuh"

namespace braze {

template <DecodeAttentionConfig C, class Region>
class DecodeAttention {
  using Half = typename Region::Operand;
  using Partial = PartialResult<Region>;
  static constexpr int kWarps = C.warps, kThreads = kWarps * kWarpSize, kStages = C.stages;
  static constexpr int kSplit = C.cluster, kParts = C.parts, kBlocks = C.blocks();
  static constexpr int kSize = C.head_size, kGqaGroup = C.gqa_group;
  static constexpr int kKeys = C.kTileKeys, kStride = kKeys * kWarps * kBlocks;
  static constexpr int kRowsBytes = C.results_bytes(), kWarpBytes = C.warp_bytes(), kQueryStride = C.query_stride();
  static constexpr int kInboxStart = C.inbox_start(), kQueriesStart = C.queries_start();
  static constexpr int kBarrierStart = C.mbarrier_start();
  static_assert(kSize == Region::kHeadSize && kGqaGroup * Region::kKeyHeads == Region::kHeads);
  static_assert(kGqaGroup <= 16 && kSize / Region::kNewLanes <= kWarpSize && (kSplit == 1 || kParts == 1));
  using Tile = SwizzledTile<kKeys, kSize>;
  using Mixed = f32[kSize / 8][4];

 public:
  BRAZE_FN DecodeAttention(const Region& region, char* shared)
      : region_(region), shared_(shared), place_(region, group() / Region::kKeyHeads) {}

  BRAZE_FN void run() const {
    const int oldest = Region::kWindow > 0 ? op::max<int>(place_.past + 1 - Region::kWindow, 0) : 0;
    const int first = oldest + (warp() * kBlocks + block()) * kKeys;
    BRAZE_UNROLL for (int stage = 0; stage < kStages; ++stage) {
      start_loading(key_tile(stage), keys(), first + stage * kStride);
      start_loading(value_tile(stage), values(), first + stage * kStride);
    }
    if constexpr (kSplit > 1) {
      if (threadIdx.x == 0 && block() == 0) {
        arrived().initialize(1);
        arrived().arrive_expecting(kSplit * kRowsBytes);
        Mbarrier::publish();
      }
      cluster_arrive();
    }

    pdl_wait();
    take_new_token();
    __syncthreads();
    attend(first);
    __syncthreads();
    merge();
  }

 private:
  static BRAZE_FN int me() { return threadIdx.x % kWarpSize; }
  static BRAZE_FN int warp() { return threadIdx.x / kWarpSize; }
  static BRAZE_FN int block() { return blockIdx.x % kBlocks; }
  static BRAZE_FN i64 group() { return blockIdx.x / kBlocks; }
  BRAZE_FN Half* keys() const { return place_.keys(region_, group() % Region::kKeyHeads); }
  BRAZE_FN Half* values() const { return place_.values(region_, group() % Region::kKeyHeads); }

  BRAZE_FN Tile key_tile(int stage) const {
    return {shared_address(shared_) + warp() * kWarpBytes + 2 * stage * Tile::kBytes};
  }
  BRAZE_FN Tile value_tile(int stage) const { return {key_tile(stage).base + Tile::kBytes}; }
  BRAZE_FN f32* row_at(int byte, int head) const {
    return reinterpret_cast<f32*>(shared_ + byte) + head * Partial::kFloats;
  }
  // Part kWarps is the new token.
  BRAZE_FN f32* row_of(int part, int head) const { return row_at(part * kWarpBytes, head); }
  BRAZE_FN f32* inbox(int sender, int head) const { return row_at(kInboxStart + sender * kRowsBytes, head); }
  BRAZE_FN Half* query(int head) const {
    return reinterpret_cast<Half*>(shared_ + kQueriesStart) + head * kQueryStride;
  }
  BRAZE_FN Mbarrier arrived() const { return {shared_address(shared_) + kBarrierStart}; }

  // Each call commits a group of copies, an empty one past the end.
  BRAZE_FN void start_loading(Tile tile, const Half* head, int first) const {
    if (first < place_.past) {
      BRAZE_LANES(kSize / 16) {
        const int element = (lane * kWarpSize + me()) * 8;
        cp_async(tile.at(element / kSize, element % kSize), head + i64(first) * kSize + element,
                 first + element / kSize < place_.past);
      }
    }
    cp_async_commit();
  }

  // Everything is rounded as the cache would round it, so that a step gives what a prefill does.
  BRAZE_FN void take_new_token() const {
    constexpr int kLanes = Region::kNewLanes;
    const bool has_vector = me() < kSize / kLanes;
    const int vector = has_vector ? me() : 0;
    const i64 in_cache = i64(place_.past) * kSize + vector * kLanes;
    const auto rounded = [](f32 x) BRAZE_INLINE { return widen(narrow<Half>(x)); };
    for (int head = warp(); head < kGqaGroup; head += kWarps) {
      f32 q[kLanes];
      f32 k[kLanes];
      region_.query(group() * kGqaGroup + head, 0, vector, q);
      region_.key(group(), 0, vector, k);
      f32 product = 0;
      if (has_vector) {
        store<kLanes, kLanes>(query(head) + vector * kLanes, q);
        if (head == 0 && block() == 0) store<kLanes, kLanes>(keys() + in_cache, k);
        BRAZE_LANES(kLanes) product += rounded(q[lane]) * rounded(k[lane]);
      }
      product = fold_lanes<op::Sum<f32>, kWarpSize>(product);
      const f32 peak_and_total[] = {block() == 0 ? product : -op::infinity<f32>(), 1};
      if (me() == 0) store<2, 2>(row_of(kWarps, head) + kSize, peak_and_total);
    }
    if (warp() == kWarps - 1 && has_vector) {
      f32 v[kLanes];
      region_.value(group(), 0, vector, v);
      if (block() == 0) store<kLanes, kLanes>(values() + in_cache, v);
      BRAZE_LANES(kLanes) v[lane] = rounded(v[lane]);
      for (int head = 0; head < kGqaGroup; ++head) store<kLanes, 4>(row_of(kWarps, head) + vector * kLanes, v);
    }
  }

  BRAZE_FN void attend(int first) const {
    u32 queries[kSize / 16][4];
    const u32 my_query = shared_address(query(op::min(me() % 16, kGqaGroup - 1)) + me() / 16 * 8);
    BRAZE_LANES(kSize / 16) ldmatrix(queries[lane], my_query + lane * 16 * sizeof(Half));
    OnlineSoftmax<Region> softmax;
    Mixed mixed;
    softmax.reset(mixed);
    for (int stage = 0; first < place_.past; first += kStride, stage = next_stage<kStages>(stage)) {
      cp_async_wait<2 * kStages - 1>();
      __syncwarp();
      f32 scores[kKeys / 8][4] = {};
      BRAZE_UNROLL for (int d = 0; d < kSize / 16; ++d) {
        u32 b[4];
        ldmatrix(b, key_tile(stage).at(me() % 8 + me() / 16 * 8, d * 16 + me() / 8 % 2 * 8));
        BRAZE_LANES(2) mma<Half>(scores[lane], queries[d], b[2 * lane], b[2 * lane + 1]);
      }
      __syncwarp();
      start_loading(key_tile(stage), keys(), first + kStages * kStride);

      BRAZE_LANES(8) {
        const int key = first + lane / 4 * 8 + me() % 4 * 2 + lane % 2;
        if (key >= place_.past) scores[lane / 4][lane % 4] = -op::infinity<f32>();
      }
      f32 decay[2];
      u32 weights[4];
      softmax.weigh(scores, decay);
      softmax.scale_rows(mixed, decay);
      as_operand<Half>(weights, scores, 0);

      cp_async_wait<2 * kStages - 1>();
      __syncwarp();
      BRAZE_UNROLL for (int d = 0; d < kSize / 16; ++d) {
        u32 b[4];
        ldmatrix_transposed(b, value_tile(stage).at(me() % 16, d * 16 + me() / 16 * 8));
        BRAZE_LANES(2) mma<Half>(mixed[2 * d + lane], weights, b[2 * lane], b[2 * lane + 1]);
      }
      __syncwarp();
      start_loading(value_tile(stage), values(), first + kStages * kStride);
    }
    write_rows(softmax, mixed);
  }

  BRAZE_FN void write_rows(const OnlineSoftmax<Region>& softmax, const Mixed& mixed) const {
    BRAZE_UNROLL for (int half = 0; half < (kGqaGroup + 7) / 8; ++half) {
      const int head = me() / 4 + 8 * half;
      const f32 peak_and_total[] = {softmax.peak[half], fold_lanes<op::Sum<f32>, 4>(softmax.total[half])};
      if (head >= kGqaGroup) continue;
      BRAZE_UNROLL for (int tile = 0; tile < kSize / 8; ++tile) {
        store<2, 2>(row_of(warp(), head) + tile * 8 + me() % 4 * 2, mixed[tile] + 2 * half);
      }
      if (me() % 4 == 0) store<2, 2>(row_of(warp(), head) + kSize, peak_and_total);
    }
  }

  template <class Body>
  static BRAZE_FN void for_each_item(const Body& body) {
    for (int item = threadIdx.x; item < kGqaGroup * Partial::kPerHead; item += kThreads) {
      body(item / Partial::kPerHead, item % Partial::kPerHead * 4);
    }
  }

  BRAZE_FN void merge() const {
    if constexpr (kSplit > 1) cluster_wait();
    for_each_item([&](int head, int column) BRAZE_INLINE {
      const auto row = [&](int part) BRAZE_INLINE { return row_of(part, head); };
      const Partial mine = Partial::template merged<kWarps + 1>(column, row);
      if constexpr (kSplit > 1) {
        mine.write(column, [&](int offset, const f32(&floats)[4]) BRAZE_INLINE {
          send_to_block(0, shared_address(inbox(block(), head) + offset), floats, arrived());
        });
      } else if constexpr (kParts > 1) {
        f32* to = region_.parts() + ((group() * kGqaGroup + head) * kParts + block()) * Partial::kFloats;
        mine.write(column, [&](int offset, const f32(&floats)[4]) BRAZE_INLINE { store<4, 4>(to + offset, floats); });
      } else {
        mine.finish(region_, group() * kGqaGroup + head, column);
      }
    });
    if constexpr (kSplit > 1) {
      if (block() != 0) return;
      for_each_item([&](int head, int column) BRAZE_INLINE {
        arrived().wait(0);
        const auto row = [&](int sender) BRAZE_INLINE { return inbox(sender, head); };
        Partial::template merged<kSplit>(column, row).finish(region_, group() * kGqaGroup + head, column);
      });
    }
  }

  const Region& region_;
  char* shared_;
  CachePlace<Region> place_;
};

template <DecodeAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  extern __shared__ __align__(128) char shared[];
  DecodeAttention<C, Region>(region, shared).run();
}

}  // namespace braze
