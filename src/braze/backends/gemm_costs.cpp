#include "braze/backends/gemm_costs.h"

#include <cmath>

#include "braze/backends/backend.h"

namespace braze {

// From `braze-estimates fit`.
const GemmCosts kGemmCosts{
    .library_start_us = 3.75,
    .library_f32_start_us = 8.90,
    .library_memory_share = 0.87,
    .library_tensor_share = 0.72,
    .library_f32_share = 0.67,
    .library_misaligned_share = 0.06,
    .library_blend = 2.28,
    .staging_start_us = 1.07,
    .staging_memory_share = 0.31,
    .straddling_bytes_per_us = 45000,
    .dense_start_us = 0.95,
    .dense_cycles_per_us = 2062,
    .dense_step_cycles = 194,
    .dense_l2_bytes_per_cycle = 94,
    .dense_epilogue_cycles = 1.04,
    .dense_access_cycles = 2.53,
    .dense_last_turn = 1.36,
    .dense_pair_cycles = 1262,
    .dense_split_cycles = 907,
    .dense_light_share = 0.68,
    .dense_memory_share = 1.16,
    .dense_tensor_share = 1.92,
    .dense_blend = 1.16,
    .packed_start_us = 1.09,
    .packed_cycles_per_us = 1846,
    .packed_decode_cycles = 21,
    .packed_row_cycles = 0.64,
    .packed_lone_cycles = 24,
    .packed_l2_bytes_per_cycle = 55,
    .packed_ending_scale = 0.86,
    .packed_memory_share = 0.88,
    .packed_tensor_share = 0.92,
    .packed_blend = 5.13,
    .f32_start_us = 0.24,
    .f32_cycles_per_us = 1297,
    .f32_weights_cycles = 380,
    .f32_unpacking_scale = 1.26,
    .f32_rows_cycles = 370,
    .f32_exposed_share = 0.63,
    .f32_ending_scale = 1.81,
    .mma_start_us = 0.54,
    .mma_cycles_per_us = 1364,
    .mma_l2_bytes_per_cycle = 110,
    .mma_step_cycles = 203,
    .mma_decode_cycles = 0.45,
    .mma_exposed_share = 0.19,
    .mma_adding_cycles = 0.14,
    .mma_split_us = 0.37,
    .mma_straddling_scale = 2.46,
    .mma_memory_share = 0.73,
    .mma_blend = 3.45,
    .gemv_start_us = 1.16,
    .gemv_memory_share = 0.93,
    .gemv_draw = 3.86,
    .gemv_staged_bytes_per_us = 41451,
    .gemv_split_us = 0.85,
    .gemv_blend = 1.53,
};

double blended(double first, double second, double power) {
  return std::pow(std::pow(first, power) + std::pow(second, power), 1 / power);
}

}  // namespace braze
