// A sequence's one new token attends to its pages. The time goes into reading those, so a head of K and V is read once
// for all the queries of its GQA group.
//
// A block's share of the keys is dealt out, 16 at a time, to its warps. Each streams its own through a ring, which
// starts to fill before the launch before this one has ended. The new token never passes through the cache: its key and
// value are computed here, RoPE and all, stored for later steps, and merged in as one more part.
#pragma once

#include "braze/backends/native/kernels/attention/decode_products.cuh"
#include "braze/backends/native/kernels/attention/decode_shares.cuh"
#include "braze/backends/native/kernels/attention/load_rows.cuh"
#include "braze/backends/native/kernels/attention/partial_result.cuh"
#include "braze/backends/native/kernels/common/tma.cuh"

namespace braze {

template <DecodeAttentionConfig C, class Region>
class DecodeAttention {
  using Half = typename Region::Operand;
  using Partial = PartialResult<Region>;
  static constexpr int kWarps = C.warps, kThreads = kWarps * kWarpSize, kStages = C.stages,
                       kCluster = C.launch().cluster;
  static constexpr int kSize = C.head_size, kDepth = C.depth(), kGqaGroup = C.gqa_group;
  static constexpr int kKeys = C.kTileKeys, kStride = kKeys * kWarps * kCluster;
  static constexpr int kRowsBytes = C.results_bytes(), kWarpBytes = C.warp_bytes(), kQueryStride = C.query_stride();
  static constexpr int kInboxStart = C.inbox_start(), kQueriesStart = C.queries_start();
  static constexpr int kBarrierStart = C.mbarrier_start();
  static constexpr int kHeadsToAKey = Region::kHeads / Region::kKeyHeads;
  static_assert(kSize == Region::kHeadSize && kGqaGroup <= 16 && kHeadsToAKey % kGqaGroup == 0);
  static_assert(Region::kPageTokens % kKeys == 0);
  static_assert(C.is_fp8 == (sizeof(*Region().cache()) == 1));
  static constexpr int kRowWidth = C.row_width();
  using Products = DecodeProducts<C, Half>;
  using Tile = typename Products::Tile;
  using Sums = DecodeSums<C, Half>;

 public:
  BRAZE_FN DecodeAttention(const Region& region, char* shared, const KeyShare& share)
      : region_(region), shared_(shared), share_(share) {}

  BRAZE_FN void run() const {
    const int first = share_.first + warp() * kCluster * kKeys;
    u32 pages[kStages + 1];
    BRAZE_LANES(kStages + 1) pages[lane] = page_for(first + lane * kStride);
    const u32 last_page = page_for(past());
    BRAZE_UNROLL for (int stage = 0; stage < kStages; ++stage) {
      start_loading<false>(stage, pages[stage], first + stage * kStride);
      start_loading<true>(stage, pages[stage], first + stage * kStride);
    }
    if constexpr (kCluster > 1) {
      const bool receives = threadIdx.x == 0 && rank() == 0;
      if (receives) {
        arrived().initialize(1);
        Mbarrier::publish();
      }
      __syncwarp();  // racecheck counts an mbarrier's initialization as a write by the whole warp
      if (receives) arrived().arrive_expecting(kCluster * kRowsBytes);
      cluster_arrive();
    }

    pdl_wait();
    take_new_token(last_page);
    __syncthreads();
    attend(first, pages[kStages]);
    __syncthreads();
    merge();
    if constexpr (C.is_balanced()) __syncthreads();  // the next share takes the memory over
  }

 private:
  static BRAZE_FN int me() { return threadIdx.x % kWarpSize; }
  static BRAZE_FN int warp() { return threadIdx.x / kWarpSize; }
  static BRAZE_FN int rank() { return blockIdx.x % kCluster; }
  // Of Q, within the group.
  BRAZE_FN Head<Region> head(int member = 0) const { return {region_, share_.first_head + member, share_.sequence}; }
  BRAZE_FN int past() const { return share_.sequence.keys - 1; }

  template <bool kIsValue>
  BRAZE_FN Tile tile(int stage) const {
    return {shared_address(shared_) + warp() * kWarpBytes + (2 * stage + kIsValue) * Tile::kBytes};
  }
  BRAZE_FN f32* row_at(int byte, int member) const {
    return reinterpret_cast<f32*>(shared_ + byte) + member * Partial::kFloats;
  }
  // Part kWarps is the new token.
  BRAZE_FN f32* row_of(int part, int member) const { return row_at(part * kWarpBytes, member); }
  BRAZE_FN f32* inbox(int sender, int member) const { return row_at(kInboxStart + sender * kRowsBytes, member); }
  BRAZE_FN Half* query(int member) const {
    return reinterpret_cast<Half*>(shared_ + kQueriesStart) + member * kQueryStride;
  }
  BRAZE_FN Mbarrier arrived() const { return {shared_address(shared_) + kBarrierStart}; }

  BRAZE_FN u32 page_for(int first) const { return head().page_of(op::min(first, past())); }

  // Each call commits a group of copies, an empty one past the end.
  template <bool kIsValue>
  BRAZE_FN void start_loading(int stage, u32 page, int first) const {
    if (first < share_.end) {
      const auto* rows = head().in_cache(head().template matrix_on<kIsValue>(page), first);
      load_rows<kWarpSize>(tile<kIsValue>(stage), past() - first, kRowWidth,
                           [&](int row) BRAZE_INLINE { return rows + row * kSize; });
    }
    cp_async_commit();
  }

  // Everything is rounded as the cache would round it, so that a step gives what a prefill does.
  BRAZE_FN void take_new_token(u32 page) const {
    constexpr int kLanes = Region::kNewLanes, kVectors = kSize / kLanes;
    const int token = share_.sequence.start, key_head = share_.first_head / kHeadsToAKey;
    const bool appends = share_.has_new_token && share_.first_head % kHeadsToAKey == 0;
    // Half a warp may do for a head, which leaves the last warp free for the value more often.
    constexpr int kTeam = kVectors <= kWarpSize / 2 ? kWarpSize / 2 : kWarpSize, kTeams = kWarpSize / kTeam;
    for (int first = warp() * kTeams; first < kGqaGroup; first += kWarps * kTeams) {
      const int member = first + me() / kTeam, place = me() % kTeam;
      f32 product = 0;
      for (int vector = place; vector < kVectors && member < kGqaGroup; vector += kTeam) {
        f32 q[kLanes];
        f32 k[kLanes];
        region_.query(share_.first_head + member, token, vector, q);
        region_.key(key_head, token, vector, k);
        store<kLanes, kLanes>(query(member) + vector * kLanes, q);
        if (appends && member == 0)
          store<kLanes, kLanes>(head().in_cache(head().template matrix_on<false>(page), past()) + vector * kLanes, k);
        BRAZE_LANES(kLanes) product += widen(narrow<Half>(q[lane])) * Products::as_cached(k[lane]);
      }
      product = fold_lanes<op::Sum<f32>, kTeam>(product);
      if (member >= kGqaGroup) continue;
      for (int column = kSize + place; column < kDepth; column += kTeam) query(member)[column] = {};
      if constexpr (!Region::kOnlyScales) product = head(member).score(0, past(), product);
      const f32 peak_and_total[] = {share_.has_new_token ? product : -op::infinity<f32>(), 1};
      if (place == 0) store<2, 2>(row_of(kWarps, member) + kSize, peak_and_total);
    }
    for (int vector = me(); warp() == kWarps - 1 && vector < kVectors; vector += kWarpSize) {
      f32 v[kLanes];
      region_.value(key_head, token, vector, v);
      if (appends)
        store<kLanes, kLanes>(head().in_cache(head().template matrix_on<true>(page), past()) + vector * kLanes, v);
      BRAZE_LANES(kLanes) v[lane] = Products::as_cached(v[lane]);
      for (int member = 0; member < kGqaGroup; ++member)
        store<kLanes, kLanes>(row_of(kWarps, member) + vector * kLanes, v);
    }
    if constexpr (C.is_balanced()) {
      const int span[] = {share_.slot, share_.parts};
      if (appends && key_head == 0 && threadIdx.x == 0) store<2, 2>(region_.spans() + 2 * share_.sequence.index, span);
    }
  }

  BRAZE_FN void score(f32 (&scores)[kKeys / 8][4], int first) const {
    const int oldest = head().first_key(0);
    BRAZE_LANES(8) {
      const int key = first + lane / 4 * 8 + me() % 4 * 2 + lane % 2, half = lane % 4 / 2;
      f32& x = scores[lane / 4][lane % 4];
      if (8 * half >= kGqaGroup) {
        x = 0;
      } else if (key >= past() || key < oldest) {
        x = -op::infinity<f32>();
      } else if constexpr (!Region::kOnlyScales) {
        x = head(op::min(me() / 4 + 8 * half, kGqaGroup - 1)).score(0, key, x);
      }
    }
  }

  // `page` has the first keys that aren't yet on their way.
  BRAZE_FN void attend(int first, u32 page) const {
    Products products;
    products.load_queries([&](int row) BRAZE_INLINE { return query(op::min(row, kGqaGroup - 1)); });
    OnlineSoftmax<Region> softmax;
    Sums sums;
    for (int stage = 0; first < share_.end; first += kStride, stage = next_stage<kStages>(stage)) {
      const int next = first + kStages * kStride;
      const u32 page_after = next + kStride < share_.end ? page_for(next + kStride) : 0;
      cp_async_wait<2 * kStages - 1>();
      __syncwarp();
      f32 scores[kKeys / 8][4] = {};
      products.score(scores, tile<false>(stage));
      __syncwarp();
      start_loading<false>(stage, page, next);

      f32 decay[2];
      u32 weights[4];
      score(scores, first);
      softmax.weigh(scores, decay);
      sums.rescale(decay);
      as_operand<Half>(weights, scores, 0);

      cp_async_wait<2 * kStages - 1>();
      __syncwarp();
      Products::mix(sums, weights, tile<true>(stage));
      __syncwarp();
      start_loading<true>(stage, page, next);
      page = page_after;
    }
    write_rows(softmax, sums);
  }

  BRAZE_FN void write_rows(const OnlineSoftmax<Region>& softmax, const Sums& sums) const {
    sums.write([&](int member) BRAZE_INLINE { return row_of(warp(), member); });
    BRAZE_UNROLL for (int half = 0; half < Sums::kHalves; ++half) {
      const int member = me() / 4 + 8 * half;
      const f32 peak_and_total[] = {softmax.peak[half], fold_lanes<op::Sum<f32>, 4>(softmax.total[half])};
      if (member < kGqaGroup && me() % 4 == 0) store<2, 2>(row_of(warp(), member) + kSize, peak_and_total);
    }
  }

  template <class Body>
  static BRAZE_FN void for_each_item(const Body& body) {
    for (int item = threadIdx.x; item < kGqaGroup * Partial::kPerHead; item += kThreads) {
      body(item / Partial::kPerHead, item % Partial::kPerHead * 4);
    }
  }

  BRAZE_FN void merge() const {
    if constexpr (kCluster > 1) cluster_wait();
    for_each_item([&](int member, int column) BRAZE_INLINE {
      const Partial mine =
          Partial::merged(kWarps + 1, column, [&](int part) BRAZE_INLINE { return row_of(part, member); });
      if constexpr (kCluster > 1) {
        return mine.write(column, [&](int offset, const f32(&floats)[4]) BRAZE_INLINE {
          send_to_block(0, shared_address(inbox(rank(), member) + offset), floats, arrived());
        });
      } else if constexpr (C.is_balanced()) {
        f32* to = Partial::in_slot(region_, share_.slot, share_.first_head + member);
        const auto put = [&](int offset, const f32(&floats)[4]) BRAZE_INLINE { store<4, 4>(to + offset, floats); };
        if (share_.parts > 1) return mine.write(column, put);
      }
      mine.finish(head(member), column);
    });
    if constexpr (kCluster > 1) {
      if (rank() != 0) return;
      for_each_item([&](int member, int column) BRAZE_INLINE {
        arrived().wait(0);
        const auto row = [&](int sender) BRAZE_INLINE { return inbox(sender, member); };
        Partial::merged(kCluster, column, row).finish(head(member), column);
      });
    }
  }

  const Region& region_;
  char* shared_;
  const KeyShare& share_;
};

template <DecodeAttentionConfig C, class Region>
BRAZE_FN void skeleton(const Region& region) {
  extern __shared__ __align__(128) char shared[];
  for_each_share<C>(
      region, [&](const KeyShare& share) BRAZE_INLINE { DecodeAttention<C, Region>(region, shared, share).run(); });
  if (blockIdx.x == 0) pdl_wait();  // even with no share, so that the launch can't end before the one before it
}

}  // namespace braze
