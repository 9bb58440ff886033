#include "braze/compiler/buckets.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "braze/runtime/signature.h"

namespace braze {
namespace {

constexpr std::array<int64_t, 5> kRowLimits{16, 64, 256, 1024, 4096};
// The best kernel for packed weights changes sooner, since a few rows make them bound by arithmetic.
constexpr std::array<int64_t, 11> kFineRowLimits{1, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096};
// A short prompt is run once for many steps of decoding, and a head is run on one token or on many.
constexpr std::array<int64_t, 6> kPrefillRowLimits{16, 64, 128, 256, 512, 1024};
constexpr std::array<int64_t, 1> kHeadRowLimits{1};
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
  SymbolValues values;
  for (const SymbolInfo& symbol : entry.symbols) {
    const int64_t usual = mentions(entry.rows, symbol.name) ? 1 : kUsualTokens;
    values[symbol.name] = std::clamp(usual, symbol.bounds.min, symbol.bounds.max);
  }
  const auto grow = [&](const SymbolInfo& symbol, int64_t most) {
    int64_t& value = values[symbol.name];
    while (mentions(entry.rows, symbol.name) && value < std::min(most, symbol.bounds.max)) {
      const int64_t before = std::exchange(value, std::min({2 * value, most, symbol.bounds.max}));
      if (entry.rows.evaluate(values) <= rows) continue;
      value = before;
      return;
    }
  };
  if (!entry.symbols.empty()) grow(entry.symbols.back(), kUsualTokens);
  for (const SymbolInfo& symbol : entry.symbols) grow(symbol, rows);
  return values;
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
  if (entry_point == "prefill") return kPrefillRowLimits;
  if (entry_point == "head") return kHeadRowLimits;
  const auto is_packed = [](const BoundRegion& bound) { return bound.region.packed() != nullptr; };
  if (entry_point == "decode" || std::ranges::any_of(fused.regions, is_packed)) return kFineRowLimits;
  return kRowLimits;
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

}  // namespace braze
