// The norm of each head of q or k is a few hundred operations for the threads that then rotate that head, and a launch
// of its own would take ten times as long.
#include <algorithm>

#include "braze/fusion/merging.h"

namespace braze {
namespace {

bool attends_over_pages(const Region& region) { return region.paged() != nullptr; }

// The writer's row and column at an offset in any of its results.
Index place_at(const Region& writer, Dim offset) {
  return {floor_div(offset, writer.domain[1]), mod(offset, writer.domain[1])};
}

// Which of q, k and v reads the writer's results, if one does and nothing else.
std::optional<size_t> reading_program(const Link& link) {
  const auto reads = [&](const ScalarProgram* program) {
    return std::ranges::any_of(*program, [&](const Instruction& step) { return link.loads_a_result(step); });
  };
  if (std::ranges::count_if(link.reader.region.programs(), reads) != 1) return std::nullopt;
  const auto& programs = link.reader.region.paged()->new_tokens;
  for (size_t i = 0; i < programs.size(); ++i) {
    if (reads(&programs[i])) return i;
  }
  return std::nullopt;
}

std::optional<std::string> why_not_in_attention(const Link& link) {
  const Region& writer = link.writer.region;
  if (!writer.fault_sites.empty()) return "it checks indices";
  if (!link.is_only_reader) return "more than attention reads its results";
  const auto is_f32_sum = [](const Instruction& step) {
    return step.is<Fold>() && step.as<Fold>()->reduction == Reduction::kSum && step.dtype == DType::kF32;
  };
  if (writer.domain[1] != link.reader.region.depth() || std::ranges::none_of(writer.body, is_f32_sum) ||
      std::ranges::count_if(writer.body, &Instruction::is<Fold>) != 1) {
    return "it isn't one sum over each head";
  }
  const auto is_dense = [&](int store) {
    return writer.body[store].as<Store>()->offset == linearize(identity_index(writer.domain), writer.domain);
  };
  const std::optional<size_t> part = reading_program(link);
  if (!part || !link.reader.region.paged()->head_terms[*part].empty() ||
      !std::ranges::all_of(stores_of(writer.body), is_dense)) {
    return "its results aren't those of just one of q, k and v";
  }
  std::optional<Dim> row;
  for (const Instruction& step : link.reader.region.paged()->new_tokens[*part]) {
    if (!link.loads_a_result(step)) continue;
    const Dim own = place_at(writer, step.as<Load>()->offset)[0];
    if (!step.operands.empty() || own.uses_index(2) || own != row.value_or(own))
      return "attention doesn't take each head from one of its rows";
    row = own;
  }
  return std::nullopt;
}

// Appends what `value` of the writer needs, at `place`, and returns where the value is. The sum is taken as given.
int append_value(ScalarProgram& program, const Region& writer, int value, const Index& place) {
  ScalarProgram body = writer.body;
  *std::ranges::find_if(body, &Instruction::is<Fold>) = {Accumulated{}, DType::kF32};
  std::vector<int> new_ids(body.size());
  for (const int id : needed_by(body, {value})) new_ids[id] = append_at(program, body[id], new_ids, place);
  return new_ids[value];
}

BoundRegion with_head_norm(const Link& link) {
  const size_t part = reading_program(link).value();
  auto [writer, region, storages] = JoinedRegions(link);
  auto& paged = std::get<PagedOperands>(region.attention().operands);
  const std::vector<int> stores = stores_of(writer.body);
  const Instruction& fold = *std::ranges::find_if(writer.body, &Instruction::is<Fold>);
  ScalarProgram program;
  std::vector<int> new_ids;
  Dim row;
  for (Instruction step : paged.new_tokens[part]) {
    const auto store = std::ranges::find_if(stores, [&](int id) {
      return step.is<Load>() && writer.body[id].as<Store>()->buffer == step.as<Load>()->buffer;
    });
    if (store != stores.end()) {
      // It rounds as the store did.
      const Index place = place_at(writer, step.as<Load>()->offset);
      const Instruction& stored = writer.body[*store];
      row = place[0];
      step = {Apply{Function::kCast},
              stored.dtype,
              {append_value(program, writer, stored.operands[0], place)},
              merge_origins(merge_origins(stored.origins, fold.origins), step.origins)};
    } else {
      for (int& operand : step.operands) operand = new_ids[operand];
    }
    new_ids.push_back(static_cast<int>(program.size()));
    program.push_back(std::move(step));
  }
  paged.new_tokens[part] = std::move(program);
  append_value(paged.head_terms[part], writer, fold.operands[0], {row, Dim::index(2, region.depth())});

  std::vector<int> kept;
  for (size_t i = 0; i < storages.size(); ++i) {
    const auto is_stored = [&](int id) { return std::cmp_equal(writer.body[id].as<Store>()->buffer, i); };
    if (std::ranges::none_of(stores, is_stored)) kept.push_back(storages[i]);
  }
  return rebound({std::move(region), std::move(storages)}, std::move(kept));
}

}  // namespace

FusedGraph add_head_norms(const Graph& graph, FusedGraph fused) {
  return merge_links(graph, std::move(fused),
                     {&Region::is<Reduce>, attends_over_pages, why_not_in_attention, with_head_norm});
}

}  // namespace braze
