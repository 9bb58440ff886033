#include "braze/backends/sliced_weight.h"

#include <algorithm>
#include <cmath>

#include "braze/backends/codegen/functors.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr int64_t kMostWorkspaceBytes = int64_t{128} << 20;

// Of the widths that fit, the one whose slices take the fewest waves of the libraries' largest tile.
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

}  // namespace

SlicedWeight::SlicedWeight(const Region& region, const Workload& workload, NativeConfig rewriter, int bits)
    : region_(region),
      workload_(workload),
      rewriter_(std::move(rewriter)),
      bits_(bits),
      padded_depth_(round_up(region.depth().value(), kSlabDepth)),
      width_(slice_width(region, workload, padded_depth_ * bits / 8)),
      unsliced_(region) {
  unsliced_.matmul().packed.reset();
  unsliced_.matmul().right = {static_cast<int>(region.buffers.size()), 0, 1, padded_depth_};
  const int64_t elements = width_ * padded_depth_ * bits / 8 / size_of(region.matrix_type());
  unsliced_.buffers.push_back({{region.matrix_type(), {elements}}});
}

Candidate SlicedWeight::sliced(Candidate whole, const std::function<void(PlannedLaunch&, Slice)>& narrow) const {
  const int64_t columns = region_.columns().value();
  std::vector<PlannedLaunch> launches;
  for (int64_t first = 0; first < columns; first += width_) {
    const Slice slice{first, std::min(width_, columns - first)};
    const std::string number = columns > width_ ? fmt::format("slice {}", first / width_ + 1) : "";
    PlannedLaunch rewrite = rewriting(slice);
    rewrite.suffix = number.empty() ? " (weights)" : fmt::format(" (weights of {})", number);
    whole.estimate_us += workload_.estimate_us(rewrite.bytes, 0.8);
    PlannedLaunch product = whole.launches.front();
    narrow(product, slice);
    if (!number.empty()) product.suffix = fmt::format(" ({})", number);
    product.flops = floor_div(product.flops, columns) * slice.channels;
    product.bytes = floor_div(product.bytes, columns) * slice.channels;
    launches.push_back(std::move(rewrite));
    launches.push_back(std::move(product));
  }
  launches.insert(launches.end(), whole.launches.begin() + 1, whole.launches.end());
  whole.launches = std::move(launches);
  whole.workspaces.insert(whole.workspaces.begin(), unsliced_.buffers.back().type);
  whole.rewrites_weights = true;
  return whole;
}

// Slices differ only in their arguments and their grids, so they share a kernel.
PlannedLaunch SlicedWeight::rewriting(Slice slice) const {
  Region operands = region_;
  operands.buffers = unsliced_.buffers;
  operands.body.clear();
  KernelWriter writer(operands);
  write_matmul(writer, 1);
  writer.add_pointer("workspace", writer.written_buffer(unsliced_.matmul().right.buffer));
  writer.add_size("workspace_channels", width_);
  const Dim strips = ceil_div(Dim(slice.channels), kStripChannels);
  const Dim blocks = strips * ceil_div(Dim(padded_depth_ / kChunkDepth), StripWalkConfig::kBlockChunks);
  PlannedLaunch launch = native_launch(writer, rewriter_, {.blocks = blocks});

  const PackedWeight& packed = *region_.packed();
  for (Argument& argument : std::get<KernelCall>(launch.call).arguments) {
    auto* reference = std::get_if<BufferRef>(&argument);
    if (reference == nullptr) continue;
    if (reference->buffer == region_.matmul().right.buffer) {
      reference->offset = slice.first * kChunkDepth * packed.format.bits / 8;
    } else if (reference->buffer == packed.scales || reference->buffer == packed.zeros) {
      *reference = slice.in(*reference, region_.buffers[reference->buffer].type.dtype);
    }
  }
  launch.runs_anchor = false;
  launch.flops = slice.channels * padded_depth_;
  launch.bytes = slice.channels * padded_depth_ * (packed.format.bits + bits_) / 8;
  return launch;
}

}  // namespace braze
