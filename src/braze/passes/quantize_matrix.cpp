// The inner loops have a fixed length and compare only integers, which is what compilers vectorize unasked.
#include "braze/passes/quantize_matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "braze/passes/grid.h"
#include "braze/support/arithmetic.h"
#include "braze/support/parallel.h"

namespace braze {
namespace {

constexpr int kLanes = 32;  // every mode's group is a multiple
using Lanes = std::array<float, kLanes>;

// A channel, or a group of one. It is padded with zeros, which change neither its range nor its error.
using Run = std::span<const Lanes>;
using ChannelVisitor = std::function<void(int64_t channel, Run values)>;

template <class T>
void widen_channel(const T* __restrict from, int64_t depth, Lanes* __restrict to) {
  for (; depth >= kLanes; depth -= kLanes, from += kLanes, ++to) {
    for (int i = 0; i < kLanes; ++i) (*to)[i] = convert_element<float>(from[i]);
  }
  for (int i = 0; i < depth; ++i) (*to)[i] = convert_element<float>(from[i]);
}

template <class T>
void visit_channels(const FloatMatrix& matrix, const T* data, int threads, const ChannelVisitor& visit) {
  constexpr int64_t kBlock = 64;  // channels, so that transposing uses whole cache lines
  constexpr int64_t kLookAhead = 8;
  const int64_t depth = matrix.depth;
  const int64_t channel_stride = matrix.channel_stride;
  const int64_t depth_stride = matrix.depth_stride;
  parallel_for_blocks(matrix.channels, kBlock, threads, [&](int64_t begin, int64_t end) {
    const int64_t count = end - begin;
    const T* first = data + matrix.start + begin * channel_stride;
    int64_t pitch = channel_stride;
    std::vector<T> transposed;
    if (depth_stride != 1) {
      pitch = depth + kLanes;  // off a power of two, where the rows would evict each other
      transposed.resize(count * pitch);
      for (int64_t k = 0; k < depth; ++k) {
        const T* ahead = first + std::min(k + kLookAhead, depth - 1) * depth_stride;
        for (int64_t i = 0; i < count; i += 16) __builtin_prefetch(ahead + i * channel_stride);
        for (int64_t i = 0; i < count; ++i) transposed[i * pitch + k] = first[k * depth_stride + i * channel_stride];
      }
      first = transposed.data();
    }
    std::vector<Lanes> values(ceil_divide(depth, kLanes));
    for (int64_t i = 0; i < count; ++i) {
      widen_channel(first + i * pitch, depth, values.data());
      visit(begin + i, values);
    }
  });
}

void for_each_channel(const FloatMatrix& matrix, int threads, const ChannelVisitor& visit) {
  const Tensor data = matrix.data->load();
  if (data.dtype() == DType::kF16) return visit_channels(matrix, data.data<f16>(), threads, visit);
  if (data.dtype() == DType::kBF16) return visit_channels(matrix, data.data<bf16>(), threads, visit);
  BRAZE_ASSERT(data.dtype() == DType::kF32);
  visit_channels(matrix, data.data<float>(), threads, visit);
}

Run group_of(Run channel, int64_t group, int64_t index) {
  const auto length = static_cast<size_t>(ceil_divide(group, kLanes));
  const Run rest = channel.subspan(index * length);
  return rest.first(std::min(length, rest.size()));
}

// As signed integers, floats' bits order the positive ones; as unsigned, the negative ones by magnitude.
GroupRange range_of(Run values) {
  int32_t highest = 0;
  uint32_t lowest = std::bit_cast<uint32_t>(-0.0F);
  for (const Lanes& lanes : values) {
    for (int i = 0; i < kLanes; ++i) {
      highest = std::max(highest, std::bit_cast<int32_t>(lanes[i]));
      lowest = std::max(lowest, std::bit_cast<uint32_t>(lanes[i]));
    }
  }
  return {std::bit_cast<float>(lowest), std::bit_cast<float>(highest)};
}

struct Squares {
  double change = 0;
  double weight = 0;
  Squares operator+(const Squares& other) const { return {change + other.change, weight + other.weight}; }
};

// Summed in units of the scale, where no square overflows or vanishes.
Squares squares_of(Run values, Grid grid) {
  constexpr int kSums = 4;
  std::array<float, kSums> change{};
  std::array<float, kSums> weight{};
  for (const Lanes& lanes : values) {
    Lanes steps;
    Lanes misses;
    for (int i = 0; i < kLanes; ++i) {
      steps[i] = lanes[i] / grid.scale;
      misses[i] = steps[i] - static_cast<float>(grid.code(steps[i]) - grid.zero);
    }
    for (int i = 0; i < kLanes && grid.highest_code == 0; ++i) misses[i] = steps[i] - grid.rounded(steps[i]);
    for (int first = 0; first < kLanes; first += kSums) {
      for (int i = 0; i < kSums; ++i) {
        change[i] += misses[first + i] * misses[first + i];
        weight[i] += steps[first + i] * steps[first + i];
      }
    }
  }
  const double unit = double{grid.scale} * grid.scale;
  return {unit * std::reduce(change.begin(), change.end()), unit * std::reduce(weight.begin(), weight.end())};
}

// Writes the first `count`.
void write_codes(Run values, Grid grid, uint8_t* to, int64_t count) {
  for (const Lanes& lanes : values) {
    std::array<uint8_t, kLanes> codes;
    if (grid.highest_code == 0) {
      for (int i = 0; i < kLanes; ++i) codes[i] = to_e4m3(lanes[i] / grid.scale).bits;
    } else {
      for (int i = 0; i < kLanes; ++i) codes[i] = static_cast<uint8_t>(grid.code(lanes[i] / grid.scale));
    }
    to = count >= kLanes ? std::ranges::copy(codes, to).out : std::copy_n(codes.begin(), count, to);
    count -= kLanes;
  }
}

template <class T>
void write_values(Run values, Grid grid, T* to, int64_t count) {
  for (const Lanes& lanes : values) {
    std::array<T, kLanes> nearest;
    for (int i = 0; i < kLanes; ++i)
      nearest[i] = convert_element<T>(static_cast<float>(grid.code(lanes[i] / grid.scale) - grid.zero) * grid.scale);
    to = std::copy_n(nearest.begin(), std::min<int64_t>(count, kLanes), to);
    count -= kLanes;
  }
}

Tensor codes_of(const FloatMatrix& matrix, const WeightFormat& format, const Tensor& scales, const Tensor& zeros,
                int threads) {
  Tensor codes(DType::kU8, {matrix.channels, matrix.depth});
  const int64_t groups = scales.extents()[1];
  for_each_channel(matrix, threads, [&](int64_t channel, Run values) {
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t at = channel * groups + group;
      const int64_t k = group * format.group;
      const Grid grid{static_cast<float>(scales.double_at(at)), zeros.data<uint8_t>()[at],
                      format.is_float ? 0 : (1 << format.bits) - 1};
      write_codes(group_of(values, format.group, group), grid,
                  codes.mutable_data<uint8_t>() + channel * matrix.depth + k, matrix.depth - k);
    }
  });
  return codes;
}

}  // namespace

Tensor widened(const FloatMatrix& matrix, int threads) {
  Tensor floats(DType::kF32, {matrix.channels, matrix.depth});
  for_each_channel(matrix, threads, [&](int64_t channel, Run values) {
    std::memcpy(floats.mutable_data<float>() + channel * matrix.depth, values.data(), matrix.depth * sizeof(float));
  });
  return floats;
}

QuantizedMatrix quantize_matrix(const FloatMatrix& matrix, const QuantizeMode& mode, DType activations, int threads) {
  const WeightFormat format = format_of(mode, matrix.depth);
  const int64_t groups = ceil_divide(matrix.depth, format.group);

  Tensor wide_scales(DType::kF32, {matrix.channels, groups});
  Tensor zeros(DType::kU8, wide_scales.extents());
  std::vector<Squares> squares(matrix.channels);  // by channel, so that the sum doesn't depend on the threads
  for_each_channel(matrix, threads, [&](int64_t channel, Run values) {
    for (int64_t group = 0; group < groups; ++group) {
      const Run members = group_of(values, format.group, group);
      const Grid grid = checked_grid(range_of(members), mode, activations, matrix.data->name());
      wide_scales.mutable_data<float>()[channel * groups + group] = grid.scale;
      zeros.mutable_data<uint8_t>()[channel * groups + group] = static_cast<uint8_t>(grid.zero);
      squares[channel] = squares[channel] + squares_of(members, grid);
    }
  });
  const Squares total = std::accumulate(squares.begin(), squares.end(), Squares{});

  const Tensor scales = wide_scales.cast(scale_type(mode, activations));
  const auto produce = [=] { return codes_of(matrix, format, scales, zeros, threads); };
  const std::string& name = matrix.data->name();
  return {.format = format,
          .codes = Constant::deferred(DType::kU8, {matrix.channels, matrix.depth}, produce, name),
          .scales = Constant::from_tensor(scales, name),
          .zeros = format.zeros == Zeros::kWhole ? Constant::from_tensor(zeros, name) : nullptr,
          .error = total.weight > 0 ? std::sqrt(total.change / total.weight) : 0};
}

Tensor nearest_values(const FloatMatrix& matrix, const QuantizeMode& mode, DType activations, DType dtype,
                      int threads) {
  const int64_t group = format_of(mode, matrix.depth).group;
  Tensor result(dtype, {matrix.channels, matrix.depth});
  for_each_channel(matrix, threads, [&](int64_t channel, Run values) {
    for (int64_t k = 0; k < matrix.depth; k += group) {
      const Run members = group_of(values, group, k / group);
      const Grid grid = checked_grid(range_of(members), mode, activations, matrix.data->name());
      visit_dtype(dtype, [&]<class T>(T) {
        write_values(members, grid, result.mutable_data<T>() + channel * matrix.depth + k, matrix.depth - k);
      });
    }
  });
  return result;
}

}  // namespace braze
