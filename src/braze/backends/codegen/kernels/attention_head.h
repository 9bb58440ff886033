// One head of one sequence, as attention's kernels on the CPU and the GPU see it, whether its keys are dense, ragged or
// paged. Whatever is read from a length or a table is clamped, so no value there leads outside a buffer.
//
// Tokens are counted in 32 bits: more would not fit in memory.
#pragma once

namespace braze {

template <class T>
BRAZE_FN T clamped(T value, T lowest, T highest) {
  return op::min(op::max(value, lowest), highest);
}

struct Sequence {
  int index;
  int start;  // its first query, among the region's rows
  int rows;
  int keys;
};

// With dense keys there is only sequence 0, and each batch has its own.
template <class Region>
BRAZE_FN Sequence sequence_at(const Region& region, int index) {
  if constexpr (!Region::kIsRagged) {
    return {0, 0, int(region.rows()), int(region.keys())};
  } else {
    const int start = clamped<int>(region.cu_seqlens()[index], 0, region.rows());
    const int room = op::min(region.rows() - start, region.keys());
    const int rows = clamped<int>(region.cu_seqlens()[index + 1], start, start + room) - start;
    if constexpr (Region::kIsPaged)
      return {index, start, rows, clamped<int>(region.kv_lengths()[index], rows, region.keys())};
    return {index, start, rows, rows};
  }
}

// The last sequence whose place(start, index) is at most `wanted`.
template <class Region, class Place>
BRAZE_FN Sequence find_sequence(const Region& region, u32 wanted, const Place& place) {
  int low = 0;
  if constexpr (Region::kIsRagged) {
    for (int high = region.sequences(); high - low > 1;) {
      const int middle = (low + high) / 2;
      (place(u32(region.cu_seqlens()[middle]), u32(middle)) <= wanted ? low : high) = middle;
    }
  }
  return sequence_at(region, low);
}

// Whether this launch computes that query of it.
template <class Region>
BRAZE_FN bool takes_query(const Sequence& sequence, int query) {
  return u32(query) < u32(sequence.rows) && sequence.rows > Region::kSkippedTokens;
}

// Some queries of a sequence, from `top` on.
struct QueryTile {
  Sequence sequence;
  int top;
};

// Tiles of kRows queries have slots. A sequence's start at slot start / kRows + index, which leaves room for those
// before it whatever their lengths, and needs no running sum. So some slots are empty.
template <int kRows, class Region>
BRAZE_FN u32 query_slots(const Region& region) {
  if constexpr (Region::kIsRagged) return u32(region.rows()) / kRows + u32(region.sequences());
  return ceil_div(region.rows(), kRows);
}

template <int kRows, class Region>
BRAZE_FN QueryTile query_tile_at(const Region& region, u32 slot) {
  const auto first_slot = [](u32 start, u32 index) BRAZE_INLINE { return start / kRows + index; };
  const Sequence sequence = find_sequence(region, slot, first_slot);
  return {sequence, int((slot - first_slot(sequence.start, sequence.index)) * kRows)};
}

template <class Region>
BRAZE_FN QueryTile query_at(const Region& region, int row) {
  const Sequence sequence = find_sequence(region, row, [](u32 start, u32) BRAZE_INLINE { return start; });
  return {sequence, row - sequence.start};
}

// Queries and keys are numbered within the sequence.
template <class Region>
struct Head {
  using Operand = typename Region::Operand;
  using Wide = typename Region::Accumulator;

  const Region& region;
  i64 batch;
  Sequence sequence;

  // A dense region's are kernel arguments, which take no register.
  BRAZE_FN int start() const { return Region::kIsRagged ? sequence.start : 0; }
  BRAZE_FN int rows() const { return Region::kIsRagged ? sequence.rows : int(region.rows()); }
  BRAZE_FN int keys() const { return Region::kIsRagged ? sequence.keys : int(region.keys()); }

  // The band. Neither end falls as the query rises.
  BRAZE_FN int first_key(int query) const {
    if constexpr (Region::kLimitsBefore) return clamped<i64>(query + keys() - rows() - region.before(), 0, keys());
    return 0;
  }
  BRAZE_FN int end_key(int query) const {
    if constexpr (Region::kLimitsAfter) return clamped<i64>(query + keys() - rows() + region.after() + 1, 0, keys());
    return keys();
  }

  // Of a key within the band.
  BRAZE_FN Wide score(int query, i64 key, Wide product) const {
    return region.score(batch, start() + query, key, product);
  }
  BRAZE_FN void finish(int query, int vector, const Wide* values) const {
    region.finish(batch, start() + query, vector, values);
  }

  BRAZE_FN Matrix<Operand> q() const { return from(region.q(batch), start(), 0); }
  // These two need keys that aren't paged.
  BRAZE_FN Matrix<Operand> k() const { return from(region.k(batch), start(), 0); }
  BRAZE_FN Matrix<Operand> v() const { return from(region.v(batch), start(), 0); }

  // A row of K, or with kIsValue of V.
  template <bool kIsValue>
  BRAZE_FN auto* row(int key) const {
    if constexpr (Region::kIsPaged) {
      key = nearest_in_band(key);
      return in_cache(matrix_on<kIsValue>(page_of(key)), key);
    } else {
      return (kIsValue ? v() : k()).at(key, 0);
    }
  }

  // The rest is for pages. Those outside the band may be another sequence's by now, so a kernel's tile that reaches
  // there reads the nearest key that isn't.
  BRAZE_FN int nearest_in_band(int key) const { return clamped(key, first_key(0), keys() - 1); }
  BRAZE_FN u32 page_of(int key) const {
    const i32* table = region.block_table() + sequence.index * region.table_width();
    return op::min<u32>(table[u32(key) / Region::kPageTokens], region.pages() - 1);
  }
  // The cache is an array of matrices, each [page tokens, head size].
  template <bool kIsValue>
  BRAZE_FN u32 matrix_on(u32 page) const {
    return (2 * page + kIsValue) * Region::kKeyHeads + u32(batch) / (Region::kHeads / Region::kKeyHeads);
  }
  BRAZE_FN auto* in_cache(u32 matrix, int key) const {
    return region.cache() + (i64(matrix) * Region::kPageTokens + u32(key) % Region::kPageTokens) * Region::kHeadSize;
  }
};

}  // namespace braze
