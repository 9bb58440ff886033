#include "braze/compiler/assembler.h"

#include <algorithm>
#include <set>

#include "braze/plan/language_model.h"
#include "braze/plan/schema.h"

namespace braze {
namespace {

// From a candidate's numbering of buffers and fault sites to the bucket's.
void renumber(Launch& launch, const std::vector<int>& buffers, const std::vector<IndexSite>& sites) {
  const auto renumber_all = [&](std::vector<int>& ids) {
    for (int& id : ids) id = buffers[id];
  };
  renumber_all(launch.reads);
  renumber_all(launch.writes);
  for_each_part<BufferRef>(launch.call, [&](BufferRef& address) { address.buffer = buffers[address.buffer]; });
  for_each_part<FaultSlot>(launch.call, [&](FaultSlot& slot) { slot.site = sites[slot.site].id; });
  for_each_part<Member>(launch.call, [&](Member& member) {
    renumber_all(member.reads);
    renumber_all(member.writes);
  });
  if (auto* call = std::get_if<KernelCall>(&launch.call)) renumber_all(call->early_reads);
  if (auto* call = std::get_if<GemmCall>(&launch.call)) call->workspace = buffers[call->workspace];
}

std::vector<int> source_nodes(const Region& region, const PlannedLaunch& launch) {
  std::set<int> nodes;
  const auto add_all = [&](const ScalarProgram& program) {
    for (const Instruction& step : program) nodes.insert(step.origins.begin(), step.origins.end());
  };
  for (const int id : launch.instructions) nodes.insert(region.body[id].origins.begin(), region.body[id].origins.end());
  for (const int member : launch.members) add_all(region.as<HorizontalFusion>()->members[member].region.body);
  if (launch.runs_prologue && region.prologue() != nullptr) add_all(region.prologue()->body);
  if (launch.runs_prologue && region.paged() != nullptr) {
    std::ranges::for_each(region.paged()->new_tokens, add_all);
    std::ranges::for_each(region.paged()->head_terms, add_all);
  }
  if (launch.runs_anchor) {
    nodes.insert(region.anchor_origins.begin(), region.anchor_origins.end());
    if (const auto* attention = region.as<Attention>()) {
      add_all(attention->score);
      add_all(attention->sink);
    }
  }
  return {nodes.begin(), nodes.end()};
}

// An input or a cache can be read early only once whatever wrote it, before this run, is known to have ended.
void wait_for_earlier_runs_if_needed(Bucket& bucket) {
  const auto is_input_or_cache = [&](int buffer) {
    return bucket.buffers[buffer].space == Buffer::Space::kInput ||
           bucket.buffers[buffer].space == Buffer::Space::kState;
  };
  const auto reads_data_early = [&](const Launch& launch) {
    const auto* call = std::get_if<KernelCall>(&launch.call);
    return call != nullptr && std::ranges::any_of(call->early_reads, is_input_or_cache);
  };
  if (std::ranges::none_of(bucket.launches, reads_data_early)) return;
  if (bool* uses_pdl = pdl_of(bucket.launches.front().call)) *uses_pdl = false;
}

// The second of a mixture's matmuls can find its experts, and start on their weights, while the first ends.
void read_group_ends_early(Bucket& bucket, int ends, size_t flag) {
  if (bucket.launches.size() < 2 || !settles(bucket.launches.end()[-2], ends)) return;
  auto& call = std::get<KernelCall>(bucket.launches.back().call);
  call.arguments[flag] = Dim(1);
  call.early_reads.push_back(ends);
  call.signals_late.reset();
}

std::vector<Port> ports(const Graph& graph, const std::vector<GraphPort>& of) {
  std::vector<Port> result;
  for (const GraphPort& port : of) result.push_back({port.name, graph[port.value].type, port.axis_names});
  return result;
}

}  // namespace

EntryPoint& Assembler::add_entry_point(std::string name, const Graph& graph, const FusedGraph& fused) {
  for (const SourceNode& source : graph.sources) plan_.source_nodes.push_back(source.name);
  EntryPoint& entry = plan_.entry_points.emplace_back(EntryPoint{
      std::move(name), ports(graph, graph.inputs), ports(graph, graph.outputs), graph.symbols, graph.checks});
  for (const Storage& storage : fused.storages) buffers_.push_back(buffer_for(graph, storage));
  for (const BoundRegion& bound : fused.regions) {
    for (const IndexSite& site : bound.region.fault_sites)
      entry.fault_sites.push_back({site.what, site.extent, site.input});
  }
  return entry;
}

Buffer Assembler::buffer_for(const Graph& graph, const Storage& storage) {
  if (storage.input >= 0) return {Buffer::Space::kInput, storage.input, storage.type};
  if (storage.output >= 0)
    return {Buffer::Space::kOutput, storage.output, graph[graph.outputs[storage.output].value].type};
  if (const auto& cache = storage.cache) {
    plan_.states.resize(std::max<size_t>(plan_.states.size(), cache->index + 1));
    State& state = plan_.states[cache->index] = {.type = storage.type, .window = cache->window};
    state.name = fmt::format("{} of layer {}", is_kv_cache(state) ? "keys and values" : "snapshots", cache->index);
    return {Buffer::Space::kState, cache->index, storage.type};
  }
  if (!storage.weight) return {Buffer::Space::kArena, 0, storage.type};
  const auto [entry, is_new] = weight_ids_.try_emplace(storage.weight.get(), static_cast<int>(weights_.size()));
  if (is_new) {
    weights_.push_back(storage.weight);
    plan_.weights.push_back({storage.weight->name(), storage.weight->size() * size_of(storage.type.dtype)});
  }
  return {Buffer::Space::kWeight, entry->second, storage.type};
}

int Assembler::kernel_for(const KernelSource& source) {
  const auto [entry, is_new] = kernel_ids_.try_emplace(source.text, static_cast<int>(sources_.size()));
  if (is_new) {
    sources_.push_back(&source);
    plan_.kernels.push_back({.name = fmt::format("{}_{}", source.skeleton, entry->second), .symbol = source.symbol});
  }
  return entry->second;
}

void Assembler::fill(Bucket& bucket, std::span<const BoundRegion> regions, std::span<const Choice* const> choices) {
  bucket.buffers = buffers_;
  for (size_t i = 0; i < choices.size(); ++i) {
    const auto& [region, storages] = regions[i];
    const Candidate& winner = choices[i]->winner;
    std::vector<int> buffers = storages;
    for (const TensorType& workspace : winner.workspaces) {
      buffers.push_back(static_cast<int>(bucket.buffers.size()));
      bucket.buffers.push_back({Buffer::Space::kArena, 0, workspace});
    }
    for (const PlannedLaunch& planned : winner.launches) {
      const bool is_first = &planned == &winner.launches.front();
      Launch& launch = bucket.launches.emplace_back(
          Launch{.name = region.name + planned.suffix,
                 .backend = planned.runs_anchor || winner.backend == "cpu" ? winner.backend : "native",
                 .nodes = source_nodes(region, planned),
                 .call = planned.call,
                 .reads = planned.reads,
                 .writes = planned.writes,
                 .flops = planned.flops,
                 .bytes = planned.bytes,
                 .reason = is_first              ? fmt::format("{}: {}", winner.name, choices[i]->reason)
                           : planned.runs_anchor ? "chosen with the launch before it"
                                                 : "finishes the launch before it",
                 .candidates = is_first ? choices[i]->candidates : std::vector<CandidateSummary>(),
                 .is_product = planned.runs_anchor && region.multiplies_matrices()});
      renumber(launch, buffers, region.fault_sites);
      if (planned.source) *kernel_of(launch.call) = kernel_for(*planned.source);
      if (planned.settled_ends_flag)
        read_group_ends_early(bucket, buffers[region.matmul().group_ends], *planned.settled_ends_flag);
    }
    std::vector<std::string>& libraries = plan_.requirements.libraries;
    for (const std::string& library : winner.libraries) {
      if (std::ranges::count(libraries, library) == 0) libraries.push_back(library);
    }
  }
  wait_for_earlier_runs_if_needed(bucket);
}

}  // namespace braze
