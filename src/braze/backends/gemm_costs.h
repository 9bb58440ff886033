// The coefficients of the GPU matmuls' estimates. `braze-estimates fit` sets them from stored timings.
#pragma once

#include "braze/backends/codegen/kernels/config.h"

namespace braze {

// A share is of the target's peak, and cycles are one SM's. A blend is `blended`'s power.
struct GemmCosts {
  double library_start_us;      // its kernels don't use PDL, and may add a split K's parts in another launch
  double library_f32_start_us;  // more, unless it has one row
  double library_memory_share;
  double library_tensor_share;
  double library_f32_share;
  double library_misaligned_share;  // if lines are aligned only to an element
  double library_blend;
  double staging_start_us;
  double staging_memory_share;
  double straddling_bytes_per_us;  // that an SM's TMA loads, of rows that start within sectors

  double dense_start_us;
  double dense_cycles_per_us;
  double dense_step_cycles;  // the least
  double dense_l2_bytes_per_cycle;
  double dense_epilogue_cycles;  // for each instruction, and each 128 results
  double dense_access_cycles;    // for each row of a warp's access
  double dense_last_turn;        // in epilogues: that of the last tile in ping-pong has half of the warps
  double dense_pair_cycles;      // for a multicast's cluster to start and end
  double dense_split_cycles;
  double dense_light_share;  // of the pace, with half of the stages
  double dense_memory_share;
  double dense_tensor_share;  // sustained, a card is short of power
  double dense_blend;

  double packed_start_us;
  double packed_cycles_per_us;
  double packed_decode_cycles;  // for a band's 16 of K
  double packed_row_cycles;     // and for each of its rows, where the products bound it
  double packed_lone_cycles;    // more, with one warpgroup
  double packed_l2_bytes_per_cycle;
  double packed_ending_scale;
  double packed_memory_share;
  double packed_tensor_share;
  double packed_blend;

  double f32_start_us;
  double f32_cycles_per_us;
  double f32_weights_cycles;   // to split a warpgroup's share of a stage
  double f32_unpacking_scale;  // of that, for packed weights
  double f32_rows_cycles;      // to split eight of its rows
  double f32_exposed_share;    // of the shorter of splitting and multiplying
  double f32_ending_scale;

  double mma_start_us;
  double mma_cycles_per_us;
  double mma_l2_bytes_per_cycle;
  double mma_step_cycles;
  double mma_decode_cycles;  // for each instruction of dequantizing
  double mma_exposed_share;  // of the shorter of dequantizing and multiplying
  double mma_adding_cycles;  // for each result and each warp that has a part of it
  double mma_split_us;
  double mma_straddling_scale;  // of the loading, if rows start within lines
  double mma_memory_share;
  double mma_blend;

  double gemv_start_us;
  double gemv_memory_share;
  double gemv_draw;  // the most that an SM reads, over its share of the bandwidth
  double gemv_staged_bytes_per_us;
  double gemv_split_us;
  double gemv_blend;
};
BRAZE_CONFIG(GemmCosts, library_start_us, library_f32_start_us, library_memory_share, library_tensor_share,
             library_f32_share, library_misaligned_share, library_blend, staging_start_us, staging_memory_share,
             straddling_bytes_per_us, dense_start_us, dense_cycles_per_us, dense_step_cycles, dense_l2_bytes_per_cycle,
             dense_epilogue_cycles, dense_access_cycles, dense_last_turn, dense_pair_cycles, dense_split_cycles,
             dense_light_share, dense_memory_share, dense_tensor_share, dense_blend, packed_start_us,
             packed_cycles_per_us, packed_decode_cycles, packed_row_cycles, packed_lone_cycles,
             packed_l2_bytes_per_cycle, packed_ending_scale, packed_memory_share, packed_tensor_share, packed_blend,
             f32_start_us, f32_cycles_per_us, f32_weights_cycles, f32_unpacking_scale, f32_rows_cycles,
             f32_exposed_share, f32_ending_scale, mma_start_us, mma_cycles_per_us, mma_l2_bytes_per_cycle,
             mma_step_cycles, mma_decode_cycles, mma_exposed_share, mma_adding_cycles, mma_split_us,
             mma_straddling_scale, mma_memory_share, mma_blend, gemv_start_us, gemv_memory_share, gemv_draw,
             gemv_staged_bytes_per_us, gemv_split_us, gemv_blend)

// The time of work that has two bounds. It is the longer if they are far apart, and more if they are close.
double blended(double first, double second, double power);

}  // namespace braze
