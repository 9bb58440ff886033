#include "braze/fusion/merging.h"

#include <algorithm>

namespace braze {
namespace {

// For each tensor, the regions that read it.
std::vector<std::vector<size_t>> readers_of(const FusedGraph& fused) {
  std::vector<std::vector<size_t>> readers(fused.storages.size());
  for (size_t id = 0; id < fused.regions.size(); ++id) {
    const auto& [region, storages] = fused.regions[id];
    for (size_t i = 0; i < storages.size(); ++i) {
      if (!region.buffers[i].is_written) readers[storages[i]].push_back(id);
    }
  }
  return readers;
}

std::vector<int> written_by(const BoundRegion& bound) {
  std::vector<int> tensors;
  for (size_t i = 0; i < bound.storages.size(); ++i) {
    if (bound.region.buffers[i].is_written) tensors.push_back(bound.storages[i]);
  }
  return tensors;
}

Region renumbered(const BoundRegion& bound, const std::vector<int>& storages,
                  const std::vector<RegionBuffer>& buffers) {
  const auto renumber = [&](int& buffer) {
    buffer = static_cast<int>(std::ranges::find(storages, bound.storages[buffer]) - storages.begin());
  };
  Region region = bound.region;
  region.buffers = buffers;
  if (auto* matmul = std::get_if<MatMul>(&region.kind)) {
    renumber(matmul->left.buffer);
    renumber(matmul->right.buffer);
    if (matmul->groups > 0) renumber(matmul->group_ends);
    if (matmul->packed) renumber(matmul->packed->scales);
    if (matmul->packed && matmul->packed->zeros >= 0) renumber(matmul->packed->zeros);
  }
  std::vector<ScalarProgram*> programs{&region.body};
  if (auto* attention = std::get_if<Attention>(&region.kind)) {
    auto& paged = std::get<PagedOperands>(attention->operands);
    for (int* buffer : {&paged.cache, &paged.kv_lengths, &paged.block_table, &attention->cu_seqlens.value()})
      renumber(*buffer);
    programs.insert(programs.end(), {&attention->score, &attention->sink});
    for (size_t i = 0; i < paged.new_tokens.size(); ++i)
      programs.insert(programs.end(), {&paged.new_tokens[i], &paged.head_terms[i]});
  }
  for (ScalarProgram* program : programs) {
    for (Instruction& instruction : *program) {
      if (auto* load = std::get_if<Load>(&instruction.op)) renumber(load->buffer);
      if (auto* store = std::get_if<Store>(&instruction.op)) renumber(store->buffer);
    }
  }
  return region;
}

}  // namespace

const Instruction& Link::store() const {
  return *std::ranges::find_if(writer.region.body, [&](const Instruction& step) {
    return step.is<Store>() && writer.storages[step.as<Store>()->buffer] == tensor;
  });
}

bool Link::loads_a_result(const Instruction& of_reader) const {
  return of_reader.is<Load>() &&
         std::ranges::count(written_by(writer), reader.storages[of_reader.as<Load>()->buffer]) > 0;
}

BoundRegion rebound(const BoundRegion& bound, std::vector<int> storages) {
  std::vector<RegionBuffer> buffers;
  for (const int storage : storages)
    buffers.push_back(bound.region.buffers[std::ranges::find(bound.storages, storage) - bound.storages.begin()]);
  return {renumbered(bound, storages, buffers), std::move(storages)};
}

int append_at(ScalarProgram& program, Instruction instruction, const std::vector<int>& new_ids, const Index& point) {
  for (int& operand : instruction.operands) operand = new_ids[operand];
  if (Dim* expression = instruction.expression()) *expression = substitute_indices(*expression, point);
  program.push_back(std::move(instruction));
  return static_cast<int>(program.size()) - 1;
}

JoinedRegions::JoinedRegions(const Link& link) {
  std::vector<RegionBuffer> buffers;
  for (const BoundRegion* bound : {&link.writer, &link.reader}) {
    for (size_t i = 0; i < bound->storages.size(); ++i) {
      if (bound->storages[i] == link.tensor || std::ranges::count(storages, bound->storages[i]) > 0) continue;
      storages.push_back(bound->storages[i]);
      buffers.push_back(bound->region.buffers[i]);
    }
  }
  storages.push_back(link.tensor);
  buffers.push_back(link.writer.region.buffers[link.store().as<Store>()->buffer]);
  buffers.back().is_internal = !link.is_shared;
  writer = renumbered(link.writer, storages, buffers);
  reader = renumbered(link.reader, storages, buffers);
}

// A writer's own operands come from regions before it, which have had their turn, so `readers` needs no updating.
FusedGraph merge_links(const Graph& graph, FusedGraph fused, const MergeRule& rule) {
  const std::vector<std::vector<size_t>> readers = readers_of(fused);
  const auto is_wanted_reader = [&](size_t id) { return rule.is_reader(fused.regions[id].region); };
  const auto has_wanted_reader = [&](int tensor) { return std::ranges::any_of(readers[tensor], is_wanted_reader); };
  FusedGraph merged;
  for (BoundRegion& writer : fused.regions) {
    const std::vector<int> tensors = written_by(writer);
    if (rule.is_writer(writer.region) && std::ranges::any_of(tensors, has_wanted_reader)) {
      const int tensor =
          std::ranges::min(tensors, {}, [&](int each) { return readers[each].empty() ? SIZE_MAX : readers[each][0]; });
      const auto is_output = [&](int each) { return fused.storages[each].output >= 0; };
      const size_t first = readers[tensor].front();
      std::optional<std::string> why = "another launch reads its result first";
      if (is_wanted_reader(first)) {
        BoundRegion& reader = fused.regions[first];
        const auto is_only_for_it = [&](int each) { return !is_output(each) && readers[each] == std::vector{first}; };
        const Link link{writer,
                        reader,
                        tensor,
                        is_output(tensor),
                        !is_only_for_it(tensor),
                        std::ranges::all_of(tensors, is_only_for_it)};
        why = rule.why_not(link);
        if (!why) {
          reader = rule.merge(link);
          continue;
        }
      }
      merged.refusals.push_back(
          fmt::format("{} of {}: {}", writer.region.name, graph.describe(origins_of_result(writer.region)), *why));
    }
    merged.regions.push_back(std::move(writer));
  }
  merged.storages = std::move(fused.storages);
  return merged;
}

}  // namespace braze
