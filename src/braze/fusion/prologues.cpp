// With few rows, a norm or a gather takes less time than its launch, so each block of the matmul after it may as well
// do it again.
#include <algorithm>

#include "braze/fusion/merging.h"

namespace braze {
namespace {

bool works_on_rows(const Region& region) { return region.is<Reduce>() || region.is<Pointwise>(); }

Shape left_shape(const Region& matmul) { return {matmul.domain[1], matmul.depth()}; }

// A pointwise region is a reduction that folds nothing.
Region as_rows(Region region, const Shape& rows) {
  if (!region.is<Pointwise>() || region.domain[0] != product(rows)) return region;
  const Index at = identity_index(rows);
  const auto in_rows = [&](const Atom& atom) {
    return atom.kind == AtomKind::kIndex && atom.id == 0 ? std::optional(at[0] * rows[1] + at[1]) : std::nullopt;
  };
  for (Instruction& step : region.body) {
    if (Dim* expression = step.expression()) *expression = substitute(*expression, in_rows);
  }
  region.kind = Reduce{};
  region.domain = rows;
  return region;
}

bool stores_left_operand(const Link& link) {
  const Region& region = link.reader.region;
  const Matrix& left = region.matmul().left;
  const Region rows = as_rows(link.writer.region, left_shape(region));
  if (link.reader.storages[left.buffer] != link.tensor || region.domain[0] != 1) return false;
  if (rows.domain != left_shape(region)) return false;
  const Store& store = *rows.body[&link.store() - link.writer.region.body.data()].as<Store>();
  const Index at = identity_index(rows.domain);
  return !store.once_per_row && store.offset == left.base + at[0] * left.row_stride + at[1] * left.column_stride;
}

bool reports_faults(const Region& region) {
  return std::ranges::any_of(region.body, [](const Instruction& step) {
    return step.is<CheckIndex>() && step.as<CheckIndex>()->negative != NegativeIndex::kNever;
  });
}

std::optional<std::string> why_no_prologue(const Link& link, Dim few_rows) {
  const Region& region = link.reader.region;
  if (reports_faults(link.writer.region)) return "it checks indices";
  if (!region.buffers[region.matmul().right.buffer].is_weight) return "the matmul after it isn't on a weight";
  if (!stores_left_operand(link)) return "its rows aren't those of the matmul after it";
  if (std::ranges::any_of(region.body, [&](const Instruction& step) { return link.loads_a_result(step); }))
    return "the epilogue of the matmul after it reads its result too";
  if (!is_half(region.matrix_type())) return "the matmul after it isn't in 16 bits";
  // A group's blocks take a row each.
  if (region.is_grouped() || provably_le(region.domain[1], kMostPrologueRows) ||
      provably_le(region.domain[1], few_rows)) {
    return std::nullopt;
  }
  return fmt::format("it may have more than {} rows", kMostPrologueRows);
}

BoundRegion with_prologue(const Link& link) {
  auto [rows, region, storages] = JoinedRegions(link);
  region.name = rows.name + "+" + region.name;
  region.matmul().prologue.push_back(as_rows(std::move(rows), left_shape(region)));
  return {std::move(region), std::move(storages)};
}

}  // namespace

FusedGraph add_prologues(const Graph& graph, FusedGraph fused, Dim few_rows) {
  const auto why_not = [&](const Link& link) { return why_no_prologue(link, few_rows); };
  return merge_links(graph, std::move(fused), {works_on_rows, &Region::is<MatMul>, why_not, with_prologue});
}

}  // namespace braze
