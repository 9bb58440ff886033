#include "braze/backends/sliced_weight.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "braze/backends/codegen/functors.h"
#include "braze/backends/native/kernels/gemm/configs.h"
#include "braze/backends/native/native.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr int64_t kMostWorkspaceBytes = int64_t{128} << 20;

// Of the widths that fit, the one whose slices take the fewest waves of the library's largest tile.
int64_t slice_width(const Region& region, const Workload& workload, int64_t channel_bytes) {
  constexpr int64_t kTileRows = 128;
  constexpr int64_t kTileChannels = 256;
  const int64_t columns = round_up(region.columns().value(), kStripChannels);
  const int64_t most = std::max<int64_t>(kMostWorkspaceBytes / channel_bytes / kStripChannels, 1) * kStripChannels;
  if (columns <= most || most < kTileChannels) return std::min(columns, most);

  const auto waves = [&](int64_t width) {
    constexpr double kWavesBetweenSlices = 0.1;
    double total = 0;
    for (int64_t left = columns; left > 0; left -= width) {
      const Dim across = ceil_div(Dim(std::min(left, width)), kTileChannels);
      const double tiles = workload(region.domain[0] * ceil_div(region.domain[1], kTileRows) * across);
      total += std::ceil(tiles / workload.target.sm_count) + kWavesBetweenSlices;
    }
    return total;
  };
  int64_t best = most / kTileChannels * kTileChannels;
  for (int64_t width = best - kTileChannels; width > most / 2; width -= kTileChannels) {
    if (waves(width) < waves(best)) best = width;
  }
  return best;
}

struct Slice {
  int64_t first = 0;
  int64_t channels = 0;

  // Where it starts in a row that has an element for each channel.
  BufferRef in(const BufferRef& row, DType dtype) const { return {row.buffer, row.offset + first * size_of(dtype)}; }
};

// Into the last buffer of `dense`. Slices differ only in their arguments and their grids, so they share a kernel.
PlannedLaunch dequantizing(const Region& region, const Region& dense, int64_t padded_depth, Slice slice) {
  Region operands = region;
  operands.buffers = dense.buffers;
  operands.body.clear();
  KernelWriter writer(operands);
  write_matmul(writer, 1);
  writer.add_pointer("workspace", writer.written_buffer(dense.matmul().right.buffer));
  const Dim strips = ceil_div(Dim(slice.channels), kStripChannels);
  const Dim blocks = strips * ceil_div(Dim(padded_depth / kChunkDepth), DequantizeWeightsConfig::kBlockChunks);
  PlannedLaunch launch = native_launch(writer, DequantizeWeightsConfig{}, {.blocks = blocks});

  const PackedWeight& packed = *region.packed();
  for (Argument& argument : std::get<KernelCall>(launch.call).arguments) {
    auto* reference = std::get_if<BufferRef>(&argument);
    if (reference == nullptr) continue;
    if (reference->buffer == region.matmul().right.buffer) {
      reference->offset = slice.first * kChunkDepth * packed.format.bits / 8;
    } else if (reference->buffer == packed.scales || reference->buffer == packed.zeros) {
      *reference = slice.in(*reference, region.buffers[reference->buffer].type.dtype);
    }
  }
  launch.runs_anchor = false;
  launch.flops = slice.channels * padded_depth;
  launch.bytes = slice.channels * padded_depth * (packed.format.bits + 8 * size_of(region.matrix_type())) / 8;
  return launch;
}

PlannedLaunch narrowed(PlannedLaunch launch, int64_t columns, Slice slice) {
  auto& call = std::get<GemmCall>(launch.call);
  call.n = slice.channels;
  call.result.data = slice.in(call.result.data, call.result_type);
  if (call.residual) call.residual->data = slice.in(call.residual->data, call.result_type);
  if (call.bias) call.bias = slice.in(*call.bias, call.result_type);
  launch.flops = floor_div(launch.flops, columns) * slice.channels;
  launch.bytes = floor_div(launch.bytes, columns) * slice.channels;
  return launch;
}

}  // namespace

std::vector<Candidate> dequantizing_gemms(const Region& region, const Workload& workload) {
  if (region.matrix_type() == DType::kF64) return {};
  const int64_t columns = region.columns().value();
  const int64_t padded_depth = round_up(region.depth().value(), kSlabDepth);
  const int64_t width = slice_width(region, workload, padded_depth * size_of(region.matrix_type()));
  // The same matmul with the workspace as its right operand, K contiguous, as if all the channels fitted there.
  Region dense = region;
  dense.matmul().packed.reset();
  dense.matmul().right = {static_cast<int>(region.buffers.size()), 0, 1, padded_depth};
  dense.buffers.push_back({{region.matrix_type(), {width * padded_depth}}});

  std::vector<Candidate> candidates = propose_cublaslt(dense, workload);
  for (Candidate& candidate : candidates) {
    const std::vector<PlannedLaunch> whole = std::exchange(candidate.launches, {});
    for (int64_t first = 0; first < columns; first += width) {
      const Slice slice{first, std::min(width, columns - first)};
      const std::string number = columns > width ? fmt::format("slice {}", first / width + 1) : "";
      PlannedLaunch& weights = candidate.launches.emplace_back(dequantizing(region, dense, padded_depth, slice));
      weights.suffix = number.empty() ? " (weights)" : fmt::format(" (weights of {})", number);
      candidate.estimate_us += workload.estimate_us(weights.bytes, 0.8);
      PlannedLaunch& product = candidate.launches.emplace_back(narrowed(whole.front(), columns, slice));
      if (!number.empty()) product.suffix = fmt::format(" ({})", number);
    }
    candidate.launches.insert(candidate.launches.end(), whole.begin() + 1, whole.end());
    candidate.workspaces.insert(candidate.workspaces.begin(), dense.buffers.back().type);
    candidate.name = "dequantize, then " + candidate.name;
    candidate.rewrites_weights = true;
  }
  return candidates;
}

}  // namespace braze
