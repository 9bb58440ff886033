// Which sites get more bits: smaller groups, or int8.
#pragma once

#include "braze/compiler/calibration/sites.h"
#include "braze/compiler/calibration/staged_run.h"

namespace braze {

// A mode for each. 3% more bytes than `mode` takes go to those whose rounding alone moves the residual stream most.
// `floats` is at the graph's start.
std::vector<QuantizeMode> modes_by_sensitivity(const Graph& graph, std::span<const Site> sites,
                                               const QuantizeMode& mode, StagedRun floats, int threads,
                                               const Reporter& reporter);

// The mean over two matrices' rows of |found - wanted|^2 / |wanted|^2.
double mean_squared_row_error(const Tensor& wanted, const Tensor& found, int threads = 1);

}  // namespace braze
