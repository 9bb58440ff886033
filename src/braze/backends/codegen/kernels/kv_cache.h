// The KV cache, as kernels on the CPU and the GPU see it: [sequences, keys then values, heads, capacity, head size].
// Index 0 of a region is the row of the step times its heads, plus the head.
#pragma once

namespace braze {

// Where one row of the step goes. It is clamped, so no value in `places` leads outside the cache.
template <class Region>
struct CachePlace {
  i64 sequence;
  int past;

  BRAZE_FN CachePlace(const Region& region, i64 row)
      : sequence(op::min<i64>(op::max(region.places()[2 * row], 0), Region::kSequences - 1)),
        past(int(op::min<i64>(op::max(region.places()[2 * row + 1], 0), Region::kCapacity - region.rows()))) {}

  BRAZE_FN auto* keys(const Region& region, i64 head) const {
    return region.cache() + (sequence * 2 * Region::kKeyHeads + head) * Region::kCapacity * Region::kHeadSize;
  }
  BRAZE_FN auto* values(const Region& region, i64 head) const { return keys(region, Region::kKeyHeads + head); }
};

// Each token has its heads of q, k and v in turn.
template <class Region>
BRAZE_FN void append_vector(const Region& region, u64 index) {
  constexpr int kLanes = Region::kNewLanes, kVectors = Region::kHeadSize / kLanes;
  constexpr int kHeads = Region::kHeads, kKeyHeads = Region::kKeyHeads, kAllHeads = kHeads + 2 * kKeyHeads;
  const i64 vector = index % kVectors;
  const i64 head = index / kVectors % kAllHeads;
  const i64 step_token = index / (kVectors * kAllHeads);
  const bool is_one_sequence = region.batches() == kHeads;  // or else one token of each
  const i64 row = is_one_sequence ? 0 : step_token;
  const i64 token = is_one_sequence ? step_token : 0;
  if (row * kHeads >= region.batches() || token >= region.rows()) return;

  f32 values[kLanes];
  typename Region::Operand* to;
  if (head < kHeads) {
    region.query(row * kHeads + head, token, vector, values);
    to = region.queries() + ((row * kHeads + head) * region.rows() + token) * Region::kHeadSize;
  } else {
    const CachePlace<Region> place(region, row);
    const i64 batch = row * kKeyHeads + (head - kHeads) % kKeyHeads;
    head < kHeads + kKeyHeads ? region.key(batch, token, vector, values) : region.value(batch, token, vector, values);
    to = place.keys(region, head - kHeads) + (place.past + token) * Region::kHeadSize;
  }
  store<kLanes, kLanes>(to + vector * kLanes, values);
}

// One row of the step, once its tokens are in the cache, in the form that the attention kernels take.
template <class Region>
struct CacheView : Region {
  using Operands = Matrix<typename Region::Operand>;
  static constexpr int kSize = Region::kHeadSize;
  CachePlace<Region> place;

  BRAZE_FN i64 keys() const { return place.past + this->rows(); }
  BRAZE_FN Operands q(i64 batch) const { return {this->queries() + batch * this->rows() * kSize, kSize, 1}; }
  BRAZE_FN Operands k(i64 batch) const { return {place.keys(*this, key_head(batch)), kSize, 1}; }
  BRAZE_FN Operands v(i64 batch) const { return {place.values(*this, key_head(batch)), kSize, 1}; }

  BRAZE_FN int first_key(int query) const {
    return Region::kWindow > 0 ? op::max<int>(place.past + query + 1 - Region::kWindow, 0) : 0;
  }
  BRAZE_FN bool sees(int query, int key) const {
    return key <= place.past + query && (Region::kWindow == 0 || key >= first_key(query));
  }
  BRAZE_FN f32 score(i64, i64 query, i64 key, f32 product) const {
    return sees(int(query), int(key)) ? product * Region::kScale : -op::infinity<f32>();
  }

  static BRAZE_FN i64 key_head(i64 batch) { return u64(batch) % Region::kHeads / (Region::kHeads / Region::kKeyHeads); }
};

// What a kernel works on for this `batch`.
template <class Region>
BRAZE_FN decltype(auto) as_attention(const Region& region, i64 batch) {
  if constexpr (Region::kHasCache) {
    return CacheView<Region>{region, {region, i64(u64(batch) / Region::kHeads)}};
  } else {
    return region;
  }
}

}  // namespace braze
