#include "braze/backends/typical_lengths.h"

#include <algorithm>
#include <numeric>

#include "braze/support/hash.h"

namespace braze {
namespace {

// Rows go to groups at random, and the first groups get several times their share, as popular experts do.
std::vector<int64_t> typical_group_ends(int64_t rows, int64_t groups) {
  std::vector<int64_t> ends(groups);
  for (int64_t row = 0; row < rows; ++row) {
    const uint64_t draw = hash_combine(rows, row);
    ++ends[draw % groups / (draw >> 62 == 0 ? 4 : 1)];
  }
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  return ends;
}

}  // namespace

std::vector<TypicalSequence> typical_sequences(const Region& attention, const SymbolValues& symbols) {
  const int64_t count = attention.sequences().evaluate(symbols);
  const int64_t tokens = attention.domain[1].evaluate(symbols);
  const int64_t most = attention.attention().keys.evaluate(symbols);
  std::vector<TypicalSequence> sequences;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t rows = tokens * (i + 1) / count - tokens * i / count;
    const int64_t held = most - most * (i * 3 % 8) / 8;
    sequences.push_back({rows, attention.paged() != nullptr       ? std::max(held, rows)
                               : attention.attention().cu_seqlens ? rows
                                                                  : most});
  }
  return sequences;
}

std::map<int, std::vector<int64_t>> typical_lengths(const Region& region, const SymbolValues& symbols) {
  if (region.is_grouped()) {
    const MatMul& matmul = region.matmul();
    return {{matmul.group_ends, typical_group_ends(region.domain[1].evaluate(symbols), matmul.groups)}};
  }
  const auto* attention = region.as<Attention>();
  if (attention == nullptr || !attention->cu_seqlens) return {};
  std::vector<int64_t> starts{0};
  std::vector<int64_t> lengths;
  for (const auto& [rows, keys] : typical_sequences(region, symbols)) {
    starts.push_back(starts.back() + rows);
    lengths.push_back(keys);
  }
  const PagedOperands* paged = region.paged();
  if (paged == nullptr) return {{*attention->cu_seqlens, starts}};
  const int64_t pages = region.buffers[paged->cache].type.shape[0].evaluate(symbols);
  std::vector<int64_t> table(product(region.buffers[paged->block_table].type.shape).evaluate(symbols));
  for (int64_t i = 0; i < std::ssize(table); ++i) table[i] = i % pages;
  return {{*attention->cu_seqlens, starts}, {paged->kv_lengths, lengths}, {paged->block_table, table}};
}

}  // namespace braze
