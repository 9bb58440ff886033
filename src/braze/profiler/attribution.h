// Which launch each of a tracer's records belongs to. Generated kernels all have one name, so it goes by graph node.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "braze/profiler/timeline.h"

namespace braze {

// A kernel as the device saw it. A memset or a copy has only its name.
struct DeviceKernel {
  std::string name;
  int64_t blocks = 0;
  int threads = 0;
  int registers = 0;
  int shared_bytes = 0;
};

// Something that ran on the device, for anyone in this process.
struct DeviceRecord {
  uint32_t graph = 0;  // 0 outside a graph
  uint64_t node = 0;
  uint64_t start_ns = 0;
  uint64_t end_ns = 0;
  DeviceKernel kernel;
};

struct Attribution {
  std::vector<Replay> replays;
  std::vector<DeviceKernel> kernels;  // one for each node
};

// Finds the graph that was replayed `replays` times, a chain whose nth node belongs to the launch `node_launches[n]`.
// Other records are ignored. It never guesses: if the records don't fit, it fails with a clause that says how.
Attribution attribute(std::span<const DeviceRecord> records, std::span<const int> node_launches, int replays);

}  // namespace braze
