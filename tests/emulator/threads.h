// How the driver starts threads, and how instructions make them wait.
#pragma once

#include <array>
#include <functional>

#include "machine.h"

namespace emulator {

constexpr int kWarpSize = 32;
constexpr int kRankShift = 24;

struct Grid {
  unsigned blocks, threads, cluster, smem_bytes;
};

// For one caller at a time. It ends the process if the threads deadlock.
void run_grid(const EmulatedKernel& kernel, const Grid& grid, void** parameters);

[[noreturn]] void fault(const char* what);
unsigned own_rank();
void wait_until(const std::function<bool()>& holds);
// The last lane to come runs `instruction` for all.
using Lanes = std::array<EmulatedWord*, kWarpSize>;
void as_a_warp(EmulatedWord* operands, const std::function<void(const Lanes&)>& instruction);
void at_named_barrier(unsigned number, int threads, bool waits);
void arrive_in_cluster();
void wait_for_cluster();

// A copy lands as late as it may, so that a missing wait shows.
void start_copy(char* to, const char* from);
void commit_copies();
void finish_copies(size_t groups_left);

// What cuTensorMapEncodeTiled leaves in a CUtensorMap.
struct TensorMap {
  const char* data;
  std::array<EmulatedWord, 5> extents, strides;
  std::array<unsigned short, 5> box;
  unsigned short swizzle_bytes;
};

}  // namespace emulator
