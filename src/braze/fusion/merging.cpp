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

bool reports_faults(const Region& region) {
  return std::ranges::any_of(region.body, [](const Instruction& step) {
    return step.is<CheckIndex>() && step.as<CheckIndex>()->negative != NegativeIndex::kNever;
  });
}

Region rebound(const BoundRegion& bound, const std::vector<int>& storages, const std::vector<RegionBuffer>& buffers) {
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
  for (Instruction& instruction : region.body) {
    if (auto* load = std::get_if<Load>(&instruction.op)) renumber(load->buffer);
    if (auto* store = std::get_if<Store>(&instruction.op)) renumber(store->buffer);
  }
  return region;
}

}  // namespace

const Instruction& Link::store() const {
  return *std::ranges::find_if(writer.region.body, [&](const Instruction& step) {
    return step.is<Store>() && writer.storages[step.as<Store>()->buffer] == tensor;
  });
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
  writer = rebound(link.writer, storages, buffers);
  reader = rebound(link.reader, storages, buffers);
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
      const bool is_output = fused.storages[tensor].output >= 0;
      std::optional<std::string> why;
      if (!rule.keeps_stores && tensors.size() > 1) {
        why = "it stores several tensors";
      } else if (!rule.keeps_stores && is_output) {
        why = "its result is an output";
      } else if (!rule.keeps_stores && readers[tensor].size() > 1) {
        why = "several launches read its result";
      } else if (!is_wanted_reader(readers[tensor].front())) {
        why = "another launch reads its result first";
      } else if (rule.keeps_stores ? reports_faults(writer.region) : !writer.region.fault_sites.empty()) {
        why = "it checks indices";
      } else {
        BoundRegion& reader = fused.regions[readers[tensor].front()];
        const Link link{writer, reader, tensor, is_output || readers[tensor].size() > 1};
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
