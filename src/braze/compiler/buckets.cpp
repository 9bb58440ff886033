#include "braze/compiler/buckets.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>
#include <utility>

#include "braze/compiler/matmul_estimates.h"
#include "braze/compiler/step_shapes.h"
#include "braze/plan/language_model.h"
#include "braze/runtime/signature.h"

namespace braze {
namespace {

constexpr std::array<int64_t, 5> kRowLimits{16, 64, 256, 1024, 4096};
// The best kernel for packed weights changes sooner, since a few rows make them bound by arithmetic.
constexpr std::array<int64_t, 11> kFineRowLimits{1, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096};
constexpr int64_t kLargestTypicalRows = 16384;
// A sequence grows to this before the batch does. It is also the size of a symbol that the rows don't depend on.
constexpr int64_t kUsualTokens = 128;

bool mentions(Dim dim, const std::string& name) {
  bool found = false;
  for_each_variable(dim, [&](const Atom& atom) { found |= atom.name == name; });
  return found;
}

// A shape with about `rows` rows, and no more if that can be helped. Models name the batch first and the tokens last.
SymbolValues shape_with_rows(const EntryPoint& entry, int64_t rows) {
  if (entry.name == kForwardEntry) return typical_step(entry, std::min(rows, most_rows(entry)));
  if (entry.name == kEncodeEntry) return typical_batch(entry, std::min(rows, most_rows(entry)));
  SymbolValues values;
  for (const SymbolInfo& symbol : entry.symbols) {
    const int64_t usual = mentions(entry.rows, symbol.name) ? 1 : kUsualTokens;
    values[symbol.name] = std::clamp(usual, symbol.bounds.min, symbol.bounds.max);
  }
  const auto grow = [&](const SymbolInfo& symbol, int64_t most) {
    int64_t& value = values[symbol.name];
    if (!mentions(entry.rows, symbol.name)) return;
    for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most))); step > 0; step /= 2) {
      if (step > std::min(most, symbol.bounds.max) - value) continue;
      value += step;
      if (entry.rows.evaluate(values) > rows) value -= step;
    }
  };
  if (!entry.symbols.empty()) grow(entry.symbols.back(), kUsualTokens);
  for (const SymbolInfo& symbol : entry.symbols) grow(symbol, rows);
  return values;
}

// The next place below `rows` where a bucket might end: a multiple of the tiles that are of use for so many rows.
int64_t rung_below(int64_t rows) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows - 1)));
  const int64_t step = std::max<int64_t>(octave / (octave >= 256 ? 8 : 4), 16);
  return (rows - 1) / step * step;
}

}  // namespace

Dim bucket_key(const FusedGraph& fused) {
  std::pair<int, double> heaviest{-1, 0};
  Dim key = 1;
  for (const auto& [region, storages] : fused.regions) {
    const bool has_weight = region.is<MatMul>() && region.buffers[region.matmul().right.buffer].is_weight;
    const Dim rows = region.multiplies_matrices() ? region.domain[0] * region.domain[1] : region.domain[0];
    if (rows.is_constant()) continue;
    const Dim row_work = has_weight ? region.depth() * region.columns() : region.is<Pointwise>() ? 0 : 1;
    const std::pair rank(has_weight                     ? 2
                         : region.multiplies_matrices() ? 1
                                                        : 0,
                         static_cast<double>(row_work.bounds().min));
    if (rank <= heaviest) continue;
    heaviest = rank;
    key = rows;
  }
  return key;
}

std::span<const int64_t> row_limits(std::string_view entry_point, const FusedGraph& fused) {
  const auto is_packed = [](const BoundRegion& bound) { return bound.region.packed() != nullptr; };
  if (entry_point == kForwardEntry || std::ranges::any_of(fused.regions, is_packed)) return kFineRowLimits;
  return kRowLimits;
}

std::vector<int64_t> refined_limits(const EntryPoint& entry, const FusedGraph& fused, const Target& target,
                                    std::span<const int64_t> ends) {
  // Of the matmuls' time. A bucket costs builds, measurements and a list of launches.
  constexpr double kLeastGain = 0.05;
  constexpr double kLeastGainUs = 4;
  constexpr double kLeastGainUsPerRow = 0.004;
  constexpr int64_t kHighestRung = 6144;  // past this, any tile makes many waves
  std::set<int64_t> limits(ends.begin(), ends.end());
  const Bounds rows = entry.rows.bounds();
  if (!target.is_gpu() || ends.size() < 2 || rows.min == rows.max) return {ends.begin(), ends.end()};
  const MatmulEstimates estimates(fused, target);
  for (size_t i = 0; i < ends.size() && ends[i] < rows.max; ++i) {
    const int64_t end = std::min(i + 1 < ends.size() ? ends[i + 1] : kLargestTypicalRows, rows.max);
    MatmulEstimates::Choices above = estimates.choose(shape_with_rows(entry, end));
    const double least_us = estimates.choose(shape_with_rows(entry, ends[i])).microseconds;
    for (int64_t rung = std::min(rung_below(end), kHighestRung); rung > ends[i] && rung >= rows.min;
         rung = rung_below(rung)) {
      const double least_gain_us = std::max(kLeastGainUs, kLeastGainUsPerRow * static_cast<double>(rung));
      if (above.microseconds - least_us < least_gain_us) continue;
      MatmulEstimates::Choices own = estimates.choose(shape_with_rows(entry, rung));
      if (own.winners == above.winners) continue;
      const double gain = estimates.microseconds_of(above, own.shape) - own.microseconds;
      if (gain < std::max(kLeastGain * own.microseconds, least_gain_us)) continue;
      limits.insert(rung);
      above = std::move(own);
    }
  }
  return {limits.begin(), limits.end()};
}

std::vector<Bucket> make_buckets(const EntryPoint& entry, const Target& target, std::span<const SymbolValues> preferred,
                                 std::span<const int64_t> ends) {
  std::map<int64_t, SymbolValues> asked;  // by rows
  for (const SymbolValues& shape : preferred) {
    try {
      const SymbolValues values = bind_symbols(entry, shape);
      asked[entry.rows.evaluate(values)] = values;
    } catch (const Error& error) {
      fail("--opt-shape doesn't fit the model: {}", error.what());
    }
  }
  // The CPU's kernels don't depend on the shape.
  std::set<int64_t> limits;
  const Bounds rows = entry.rows.bounds();
  for (const int64_t limit : ends) {
    if (target.is_gpu() && limit >= rows.min && limit < rows.max) limits.insert(limit);
  }
  for (auto shape = asked.begin(); target.is_gpu() && shape != asked.end() && std::next(shape) != asked.end();
       ++shape) {
    const auto limit = limits.lower_bound(shape->first);
    if (limit == limits.end() || *limit >= std::next(shape)->first) limits.insert(shape->first);
  }
  std::vector<Bucket> buckets;
  for (const int64_t limit : limits) buckets.push_back({.max_rows = limit});
  buckets.emplace_back();
  int64_t above = -1;
  for (Bucket& bucket : buckets) {
    const auto shape = asked.upper_bound(above);
    above = bucket.max_rows.value_or(INT64_MAX);
    const int64_t usual = bucket.max_rows.value_or(target.is_gpu() ? kLargestTypicalRows : kUsualTokens);
    bucket.typical = shape != asked.end() && shape->first <= above ? shape->second : shape_with_rows(entry, usual);
  }
  return buckets;
}

std::vector<std::vector<SymbolValues>> lesser_shapes(const EntryPoint& entry, std::span<const SymbolValues> preferred) {
  constexpr int64_t kSamples = 4;
  std::vector<std::vector<SymbolValues>> shapes;
  int64_t low = std::max<int64_t>(entry.rows.bounds().min, 0);
  for (const Bucket& bucket : entry.buckets) {
    std::vector<SymbolValues>& own = shapes.emplace_back();
    const int64_t high = entry.rows.evaluate(bucket.typical);
    const auto is_typical = [&](const SymbolValues& shape) { return bind_symbols(entry, shape) == bucket.typical; };
    if (high - low >= 2 * kSamples && std::ranges::none_of(preferred, is_typical)) {
      for (int64_t i = 0; i < kSamples; ++i)
        own.push_back(shape_with_rows(entry, low + (high - low) / (2 * kSamples) * (2 * i + 1)));
    }
    low = bucket.max_rows.value_or(high);
  }
  return shapes;
}

}  // namespace braze
