// The native GEMMs' candidates, and what they share.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "braze/backends/gemm_costs.h"
#include "braze/backends/native/kernels/gemm/configs.h"
#include "braze/backends/native/native.h"

namespace braze {

// Whether a matmul's operands are 16-bit, with K contiguous and every row on 16 bytes.
bool suits_dense_loaders(const Region& region);
// The same of the left operand, if the right one is packed and K is a multiple of 8.
bool suits_packed_loaders(const Region& region);
// Either, for f32.
bool suits_f32_loader(const Region& region);

PackedFormat packed_format(const Region& region);
// The buffers that the right operand is in, if it is a weight. A kernel may read those before its PDL wait.
std::vector<int> right_weights(const Region& region);
// How tall a tile is worth making: the rows, or those of a busier group.
double rows_to_tile(const Region& region, const Workload& workload);
// A cluster for each tile, or with groups, for as many as there could be.
Dim block_count(const Region& region, const TileGrid& grid);
// How many times they fill the card.
double waves_of(const Region& region, const Workload& workload, const TileGrid& grid);
// For a candidate's name.
std::string split_k_name(int blocks);

// Sorts them by estimate(workload, config), and drops all but the first `count`.
template <class Config>
void keep_most_promising(std::vector<Config>& configs, size_t count, const Workload& workload, const auto& estimate) {
  std::vector<std::pair<double, Config>> ranked;
  for (const Config& config : configs) ranked.emplace_back(estimate(workload.for_configs(), config), config);
  std::ranges::stable_sort(ranked, {}, &std::pair<double, Config>::first);
  configs.resize(std::min(configs.size(), count));
  for (size_t i = 0; i < configs.size(); ++i) configs[i] = ranked[i].second;
}

// The only ones that take a prologue.
std::vector<Candidate> native_gemvs(const Region& region, const Workload& workload);
std::vector<Candidate> native_mma_gemms(const Region& region, const Workload& workload);
std::vector<Candidate> native_wgmma_gemms(const Region& region, const Workload& workload);

}  // namespace braze
