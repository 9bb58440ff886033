// A step's keys and values go to their pages, and its queries to a workspace.
#pragma once

#include "braze/backends/codegen/kernels/attention_head.h"

namespace braze {

// Each token has its heads of q, k and v in turn.
template <class Region>
BRAZE_FN void append_vector(const Region& region, u64 index) {
  constexpr int kLanes = Region::kNewLanes, kSize = Region::kHeadSize, kVectors = kSize / kLanes;
  constexpr int kHeads = Region::kHeads, kKeyHeads = Region::kKeyHeads, kAllHeads = kHeads + 2 * kKeyHeads;
  const i64 vector = index % kVectors;
  const int head = index / kVectors % kAllHeads;
  const i64 token = index / (kVectors * kAllHeads);
  if (token >= region.rows()) return;

  f32 values[kLanes];
  if (head < kHeads) {
    region.query(head, token, vector, values);
    return store<kLanes, kLanes>(region.queries() + (head * region.rows() + token) * kSize + vector * kLanes, values);
  }
  const auto [sequence, query] = query_at(region, token);
  if (!takes_query<Region>(sequence, query)) return;
  const int key_head = (head - kHeads) % kKeyHeads;
  const Head<Region> reader{region, key_head * (kHeads / kKeyHeads), sequence};
  const int key = sequence.keys - sequence.rows + query;
  if (head < kHeads + kKeyHeads) {
    region.key(key_head, token, vector, values);
    return store<kLanes, kLanes>(reader.template row<false>(key) + vector * kLanes, values);
  }
  region.value(key_head, token, vector, values);
  auto* to = reader.template row<true>(key) + vector * kLanes;
  store<kLanes, kLanes>(to, values);

  // TMA copies whole pages, and a weight of 0 wouldn't cancel a NaN that the page's last owner left.
  if (key + 1 < sequence.keys) return;
  const f32 zeros[kLanes] = {};
  for (int next = key + 1; next % Region::kPageTokens != 0; ++next) store<kLanes, kLanes>(to += kSize, zeros);
}

}  // namespace braze
