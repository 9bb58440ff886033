// With few rows, a norm takes less time than its launch, so each block of the matmul after it may as well do it again.
#include <algorithm>

#include "braze/fusion/merging.h"

namespace braze {
namespace {

bool stores_left_operand(const Link& link) {
  const Region& region = link.reader.region;
  const Matrix& left = region.matmul().left;
  const Shape& rows = link.writer.region.domain;
  if (link.reader.storages[left.buffer] != link.tensor || region.domain[0] != 1) return false;
  if (rows != Shape{region.domain[1], region.depth()}) return false;
  const Store& store = *link.store().as<Store>();
  const Index at = identity_index(rows);
  return !store.once_per_row && store.offset == left.base + at[0] * left.row_stride + at[1] * left.column_stride;
}

std::optional<std::string> why_no_prologue(const Link& link, Dim few_rows) {
  const Region& region = link.reader.region;
  if (!region.buffers[region.matmul().right.buffer].is_weight) return "the matmul after it isn't on a weight";
  if (region.is_grouped()) return "the matmul after it is grouped";
  if (!stores_left_operand(link)) return "its rows aren't those of the matmul after it";
  if (std::ranges::any_of(region.body, [&](const Instruction& step) { return link.is_loaded_by(step); })) {
    return "the epilogue of the matmul after it reads its result too";
  }
  if (!provably_le(region.domain[1], kMostPrologueRows) && !provably_le(region.domain[1], few_rows)) {
    return fmt::format("it may have more than {} rows", kMostPrologueRows);
  }
  return std::nullopt;
}

BoundRegion with_prologue(const Link& link) {
  auto [rows, region, storages] = JoinedRegions(link);
  region.name = rows.name + "+" + region.name;
  region.matmul().prologue.push_back(std::move(rows));
  return {std::move(region), std::move(storages)};
}

}  // namespace

FusedGraph add_prologues(const Graph& graph, FusedGraph fused, Dim few_rows) {
  const auto why_not = [&](const Link& link) { return why_no_prologue(link, few_rows); };
  return merge_links(graph, std::move(fused), {&Region::is<Reduce>, &Region::is<MatMul>, why_not, with_prologue});
}

}  // namespace braze
