// How a model's work was launched so far.
#pragma once

#include <cstdint>

namespace braze {

struct LaunchCounters {
  int64_t direct_launches = 0;
  int64_t graph_replays = 0;
  int64_t graphs_recorded = 0;
  int64_t shapes_prepared = 0;
  int64_t launches_rebound = 0;  // in a graph, since the caller's tensors had moved

  void add(const LaunchCounters& other, int64_t times = 1) {
    direct_launches += times * other.direct_launches;
    graph_replays += times * other.graph_replays;
    graphs_recorded += times * other.graphs_recorded;
    shapes_prepared += times * other.shapes_prepared;
    launches_rebound += times * other.launches_rebound;
  }
};

}  // namespace braze
