#include "braze/profiler/attribution.h"

#include <algorithm>
#include <map>

#include "braze/support/error.h"

namespace braze {
namespace {

using NodeRecords = std::vector<const DeviceRecord*>;

std::vector<NodeRecords> find_graph(std::span<const DeviceRecord> records, size_t nodes, int replays) {
  std::map<uint32_t, std::map<uint64_t, NodeRecords>> graphs;
  for (const DeviceRecord& record : records) {
    if (record.graph != 0) graphs[record.graph][record.node].push_back(&record);
  }
  // The driver may run a memset or a copy in several parts.
  const auto is_ragged = [&](const auto& node) { return std::ssize(node.second) % replays != 0; };
  std::erase_if(graphs, [&](const auto& graph) {
    return graph.second.size() != nodes || std::ranges::any_of(graph.second, is_ragged);
  });
  if (graphs.size() != 1) {
    fail("its {} records hold {} graphs that ran {} nodes {} times, where there should be one", records.size(),
         graphs.size(), nodes, replays);
  }
  std::vector<NodeRecords> found;
  for (auto& [id, node] : graphs.begin()->second) {
    std::ranges::sort(node, {}, &DeviceRecord::start_ns);
    if (std::ranges::any_of(node, [](auto* part) { return part->start_ns == 0 || part->end_ns < part->start_ns; })) {
      fail("some of its records have no times");
    }
    found.push_back(std::move(node));
  }
  return found;
}

std::span<const DeviceRecord* const> parts_in(const NodeRecords& node, int replay, int replays) {
  const size_t parts = node.size() / replays;
  return std::span(node).subspan(replay * parts, parts);
}

}  // namespace

Attribution attribute(std::span<const DeviceRecord> records, std::span<const int> node_launches, int replays) {
  BRAZE_ASSERT(replays > 0 && !node_launches.empty());
  std::vector<NodeRecords> nodes = find_graph(records, node_launches.size(), replays);

  // Ids don't survive a graph's instantiation, but its order does: even a kernel that overlaps the one before it starts
  // after it. All the replays vote, since the clock is coarse enough for two starts to tie in one.
  const uint64_t origin = nodes.front().front()->start_ns;
  const auto since_origin = [&](uint64_t time) { return static_cast<int64_t>(time - origin); };
  std::ranges::stable_sort(nodes, {}, [&](const NodeRecords& node) {
    int64_t sum = 0;
    for (int i = 0; i < replays; ++i) sum += since_origin(parts_in(node, i, replays).front()->start_ns);
    return sum;
  });

  const auto microseconds = [&](uint64_t time) { return static_cast<double>(since_origin(time)) / 1e3; };
  Attribution attribution{.replays = std::vector<Replay>(replays)};
  for (size_t n = 0; n < nodes.size(); ++n) {
    attribution.kernels.push_back(nodes[n].front()->kernel);
    for (int i = 0; i < replays; ++i) {
      for (const DeviceRecord* part : parts_in(nodes[n], i, replays)) {
        attribution.replays[i].push_back({node_launches[n], microseconds(part->start_ns), microseconds(part->end_ns)});
      }
    }
  }
  return attribution;
}

}  // namespace braze
