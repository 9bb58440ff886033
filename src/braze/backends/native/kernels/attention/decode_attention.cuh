// A sequence's new token, or the few of a draft, attend to its pages. The time goes into reading those, so a head of K
// and V is read once for all the queries of its GQA group.
//
// A block's share of the keys is dealt out, 16 at a time, to its warps. Each streams its own through a ring, which
// starts to fill before the launch before this one has ended. New tokens never pass through the cache: their keys and
// values are computed here, RoPE and all, stored for later steps, and taken as one more tile.
#pragma once

#include "braze/backends/native/kernels/attention/decode_products.cuh"
#include "braze/backends/native/kernels/attention/decode_shares.cuh"
#include "braze/backends/native/kernels/attention/head_sum.cuh"
#include "braze/backends/native/kernels/attention/load_rows.cuh"
#include "braze/backends/native/kernels/attention/partial_result.cuh"
#include "braze/backends/native/kernels/common/tma.cuh"

namespace braze {

template <class T>
T element_at(T* pointer);

template <DecodeAttentionConfig C, class Region>
class DecodeAttention {
  using Half = typename Region::Operand;
  using Cached = decltype(element_at(Region().cache()));
  using Partial = PartialResult<Region>;
  static constexpr int kWarps = C.warps, kThreads = kWarps * kWarpSize, kStages = C.stages,
                       kCluster = C.launch().cluster;
  static constexpr int kSize = C.head_size, kDepth = C.depth(), kGqaGroup = C.gqa_group, kQueries = C.queries();
  static constexpr int kKeys = C.kTileKeys, kStride = kKeys * kWarps * kCluster;
  static constexpr int kResultBytes = C.result_bytes(), kWarpBytes = C.warp_bytes(), kQueryStride = C.query_stride();
  static constexpr int kInboxStart = C.inbox_start(), kQueriesStart = C.queries_start();
  static constexpr int kBarrierStart = C.mbarrier_start();
  static constexpr int kHeadsToAKey = Region::kHeads / Region::kKeyHeads;
  static_assert(kSize == Region::kHeadSize && kQueries <= 16 && kHeadsToAKey % kGqaGroup == 0);
  static_assert(Region::kPageTokens % kKeys == 0 && C.tokens <= C.kMostTokens && (C.tokens == 1 || !C.is_balanced()));
  static_assert(C.is_fp8 == (sizeof(Cached) == 1));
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
    const u32 new_pages[] = {head().page_of(past()), head().page_of(past() + tokens() - 1)};
    BRAZE_UNROLL for (int stage = 0; stage < kStages; ++stage) {
      start_loading<false>(stage, pages[stage], first + stage * kStride);
      start_loading<true>(stage, pages[stage], first + stage * kStride);
    }
    if constexpr (kCluster > 1) {
      const bool receives = threadIdx.x == 0 && own_members() > 0;
      if (receives) {
        arrived().initialize(1);
        Mbarrier::publish();
      }
      __syncwarp();  // racecheck counts an mbarrier's initialization as a write by the whole warp
      if (receives) arrived().arrive_expecting(kCluster * own_members() * kResultBytes);
      cluster_arrive();
    }
    clear_padding();

    pdl_wait();
    // Any sooner, the next launch's blocks would take the SMs that this one's clusters still wait for.
    if constexpr (!C.is_balanced()) pdl_launch_dependents();
    take_new_tokens(new_pages);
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
  BRAZE_FN int tokens() const { return C.tokens > 1 ? share_.sequence.rows : 1; }
  BRAZE_FN int past() const { return share_.sequence.keys - tokens(); }
  // A member is one of the block's queries: each token has the heads of the group in turn.
  BRAZE_FN int queries() const { return tokens() * kGqaGroup; }
  static BRAZE_FN int token_of(int member) { return C.tokens > 1 ? member / kGqaGroup : 0; }
  BRAZE_FN Head<Region> head(int member = 0) const {
    return {region_, share_.first_head + member - token_of(member) * kGqaGroup, share_.sequence};
  }

  // Its first eight rows are for the new tokens' keys, and the others for their values.
  BRAZE_FN Tile new_tile() const { return {shared_address(shared_) + kWarps * kWarpBytes}; }
  template <bool kIsValue>
  BRAZE_FN Tile tile(int stage) const {
    return {shared_address(shared_) + warp() * kWarpBytes + (2 * stage + kIsValue) * Tile::kBytes};
  }
  BRAZE_FN f32* row_at(int byte, int member) const {
    return reinterpret_cast<f32*>(shared_ + byte) + member * Partial::kFloats;
  }
  BRAZE_FN f32* row_of(int part, int member) const { return row_at(part * kWarpBytes, member); }
  // A cluster's blocks take turns to end a member.
  BRAZE_FN int own_members() const { return (queries() + kCluster - 1 - rank()) / kCluster; }
  BRAZE_FN f32* inbox(int sender, int own) const { return row_at(kInboxStart, own * kCluster + sender); }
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

  // What the products read, and no new token fills.
  BRAZE_FN void clear_padding() const {
    constexpr int kPieces = Tile::kWidth / 8;
    for (int piece = threadIdx.x; share_.has_new_tokens && piece < kKeys * kPieces; piece += kThreads) {
      const int row = piece / kPieces, column = piece % kPieces * 8;
      if (row % 8 >= tokens() || column >= kRowWidth) *in_smem<Words<16>>(new_tile().at(row, column)) = {};
    }
    if constexpr (kDepth > kSize) {
      for (int i = threadIdx.x; i < kQueries * (kDepth - kSize); i += kThreads)
        query(i / (kDepth - kSize))[kSize + i % (kDepth - kSize)] = {};
    }
  }

  // `pages` are those of the first new token and of the last.
  template <bool kIsValue>
  BRAZE_FN void append(int first_item, const u32 (&pages)[2]) const {
    constexpr int kLanes = Region::kNewLanes, kVectors = kSize / kLanes;
    const int key_head = share_.first_head / kHeadsToAKey;
    for (int item = first_item; item < tokens() * kVectors; item += kThreads) {
      const int token = C.tokens > 1 ? item / kVectors : 0, vector = item - token * kVectors, key = past() + token;
      f32 values[kLanes];
      if constexpr (kIsValue) {
        region_.value(key_head, share_.sequence.start + token, vector, values);
      } else {
        region_.key(key_head, share_.sequence.start + token, vector, values);
      }
      const int byte = vector * kLanes * sizeof(Cached);
      store<kLanes, kLanes>(in_smem<Cached>(new_tile().at(8 * kIsValue + token, byte / 16 * 8) + byte % 16), values);
      if (share_.first_head % kHeadsToAKey != 0) continue;
      const u32 page = key % Region::kPageTokens < token ? pages[1] : pages[0];
      store<kLanes, kLanes>(head().in_cache(head().template matrix_on<kIsValue>(page), key) + vector * kLanes, values);
    }
  }

  // Queries, keys and values start in different warps, so that their trips to memory are side by side.
  BRAZE_FN void take_new_tokens(const u32 (&pages)[2]) const {
    constexpr int kLanes = Region::kNewLanes, kVectors = kSize / kLanes;
    for (int item = threadIdx.x; item < queries() * kVectors; item += kThreads) {
      const int member = item / kVectors, vector = item % kVectors;
      f32 values[kLanes];
      region_.query(head(member).batch, share_.sequence.start + token_of(member), vector, values);
      store<kLanes, kLanes>(query(member) + vector * kLanes, values);
    }
    if (!share_.has_new_tokens) return;
    append<false>((threadIdx.x + kWarps / 4 * 2 * kWarpSize) % kThreads, pages);
    append<true>(kThreads - 1 - threadIdx.x, pages);
    if constexpr (C.is_balanced()) {
      const int span[] = {share_.slot, share_.parts};
      if (share_.first_head == 0 && threadIdx.x == 0) store<2, 2>(region_.spans() + 2 * share_.sequence.index, span);
    }
  }

  BRAZE_FN void score(f32 (&scores)[kKeys / 8][4], int first, bool is_new) const {
    BRAZE_LANES(8) {
      const int key = first + lane / 4 * 8 + me() % 4 * 2 + lane % 2, half = lane % 4 / 2;
      const int member = op::min(me() / 4 + 8 * half, queries() - 1), token = token_of(member);
      f32& x = scores[lane / 4][lane % 4];
      if (8 * half >= kQueries) {
        x = 0;
      } else if (key >= (is_new ? head().end_key(token) : past()) || key < head().first_key(token)) {
        x = -op::infinity<f32>();
      } else if constexpr (!Region::kOnlyScales) {
        x = head(member).score(token, key, x);
      }
    }
  }

  // `page` has the first keys that aren't yet on their way. The new tile comes first, while the others still land.
  BRAZE_FN void attend(int first, u32 page) const {
    Products products;
    products.load_queries([&](int row) BRAZE_INLINE { return query(op::min(row, queries() - 1)); });
    OnlineSoftmax<Region> softmax;
    Sums sums;
    int stage = 0;
    _Pragma("unroll 1") for (bool is_new = share_.has_new_tokens && warp() == kWarps - 1; is_new || first < share_.end;
                             is_new = false) {
      const int next = first + kStages * kStride;
      const u32 page_after = !is_new && next + kStride < share_.end ? page_for(next + kStride) : 0;
      if (!is_new) cp_async_wait<2 * kStages - 1>();
      __syncwarp();
      f32 scores[kKeys / 8][4] = {};
      products.score(scores, is_new ? new_tile() : tile<false>(stage));
      __syncwarp();
      if (!is_new) start_loading<false>(stage, page, next);

      f32 decay[2];
      u32 weights[4];
      score(scores, is_new ? past() : first, is_new);
      softmax.weigh(scores, decay);
      sums.rescale(decay);
      as_operand<Half>(weights, scores, 0);

      if (is_new) {
        BRAZE_LANES(2) weights[2 + lane] = weights[lane];
        BRAZE_LANES(2) weights[lane] = 0;
      } else {
        cp_async_wait<2 * kStages - 1>();
      }
      __syncwarp();
      Products::mix(sums, weights, is_new ? new_tile() : tile<true>(stage));
      __syncwarp();
      if (is_new) continue;
      start_loading<true>(stage, page, next);
      page = page_after;
      first += kStride;
      stage = next_stage<kStages>(stage);
    }
    write_rows(softmax, sums);
  }

  BRAZE_FN void write_rows(const OnlineSoftmax<Region>& softmax, const Sums& sums) const {
    sums.write([&](int member) BRAZE_INLINE { return row_of(warp(), member); });
    BRAZE_UNROLL for (int half = 0; half < Sums::kHalves; ++half) {
      const int member = me() / 4 + 8 * half;
      const f32 peak_and_total[] = {softmax.peak[half], fold_lanes<op::Sum<f32>, 4>(softmax.total[half])};
      if (member < kQueries && me() % 4 == 0) store<2, 2>(row_of(warp(), member) + kSize, peak_and_total);
    }
  }

  template <class Body>
  static BRAZE_FN void for_each_item(int members, const Body& body) {
    for (int item = threadIdx.x; item < members * Partial::kPerHead; item += kThreads) {
      body(item / Partial::kPerHead, item % Partial::kPerHead * 4);
    }
  }

  BRAZE_FN void merge() const {
    if constexpr (kCluster > 1) cluster_wait();
    for_each_item(queries(), [&](int member, int column) BRAZE_INLINE {
      const Partial mine = Partial::merged(kWarps, column, [&](int part) BRAZE_INLINE { return row_of(part, member); });
      if constexpr (kCluster > 1) {
        return mine.write(column, [&](int offset, const f32(&floats)[4]) BRAZE_INLINE {
          send_to_block(member % kCluster, shared_address(inbox(rank(), member / kCluster) + offset), floats,
                        arrived());
        });
      } else if constexpr (C.is_balanced()) {
        f32* to = Partial::in_slot(region_, share_.slot, share_.first_head + member);
        const auto put = [&](int offset, const f32(&floats)[4]) BRAZE_INLINE { store<4, 4>(to + offset, floats); };
        if (share_.parts > 1) return mine.write(column, put);
      }
      mine.finish(head(member), token_of(member), column);
    });
    if constexpr (kCluster > 1) {
      for_each_item(own_members(), [&](int own, int column) BRAZE_INLINE {
        const int member = own * kCluster + rank();
        arrived().wait(0);
        const auto row = [&](int sender) BRAZE_INLINE { return inbox(sender, own); };
        Partial::merged(kCluster, column, row).finish(head(member), token_of(member), column);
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
