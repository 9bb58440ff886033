// The inner loops have a fixed length and compare only integers, which is what compilers vectorize unasked.
#include "braze/passes/quantize_matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>

#include "braze/support/arithmetic.h"
#include "braze/support/parallel.h"
#include "braze/support/text.h"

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
  parallel_for(ceil_divide(matrix.channels, kBlock), threads, [&](int64_t block) {
    const int64_t count = std::min(kBlock, matrix.channels - block * kBlock);
    const T* first = data + matrix.start + block * kBlock * channel_stride;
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
      visit(block * kBlock + i, values);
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

// It includes 0. An end is NaN if an element is.
struct Range {
  float lowest = 0;
  float highest = 0;
};

// As signed integers, floats' bits order the positive ones; as unsigned, the negative ones by magnitude.
Range range_of(Run values) {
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

void check_range(const Range& range, const Constant& weight, DType activations) {
  for (const float end : {range.lowest, range.highest}) {
    if (!std::isfinite(end)) {
      fail("the weight {} holds {}, so it can't be quantized. The model is damaged: download or export it again.",
           in_quotes(weight.name()), std::isnan(end) ? "a NaN" : "an infinity");
    }
    if (std::abs(end) > highest_float(activations)) {
      fail("the weight {} holds {:g}, which overflows {}. Use a wider --precision, or give that name to --keep-f32.",
           in_quotes(weight.name()), end, name_of(activations));
    }
  }
}

// The values that one group's codes stand for.
struct Grid {
  float scale = 1;
  int zero = 0;
  int highest_code = 0;

  // For a value in units of the scale. Adding 1.5 * 2^23 rounds to a whole number, ties to even, in the low bits.
  int code(float steps) const {
    constexpr float kRounder = 0x1.8p23F;
    const int whole = std::bit_cast<int>(steps + kRounder) - std::bit_cast<int>(kRounder);
    return std::min(std::max(whole + zero, 0), highest_code);
  }
};

// A scale as `dtype` will hold it. It is never 0, nor so far among the subnormals that rounding it would clip weights.
float stored_scale(double exact, DType dtype) {
  const float scale = std::max(static_cast<float>(exact), dtype == DType::kF16 ? 0x1p-20F : 0x1p-126F);
  return dtype == DType::kF16 ? widen(to_f16(scale)) : dtype == DType::kBF16 ? widen(to_bf16(scale)) : scale;
}

Grid fit(const Range& range, const QuantizeMode& mode, DType scales) {
  const int highest_code = (1 << mode.bits) - 1;
  if (mode.group > 0) {
    const float scale = stored_scale((double{range.highest} - range.lowest) / highest_code, scales);
    return {scale, Grid{scale, 0, highest_code}.code(-range.lowest / scale), highest_code};
  }
  const double magnitude = std::max(range.highest, -range.lowest);
  const double scale = mode.bits == 4 ? std::max(magnitude, 1e-4) / 8 : magnitude / 127;
  return {stored_scale(scale, scales), 1 << (mode.bits - 1), highest_code};
}

// Rounding can move an end outwards, and kernels form the weights in the activations' type.
void check_rounded_range(const Range& range, const Grid& grid, const Constant& weight, DType activations) {
  for (const float end : {range.lowest, range.highest}) {
    const double rounded = (grid.code(end / grid.scale) - grid.zero) * double{grid.scale};
    if (std::abs(rounded) > highest_float(activations)) {
      fail("the weight {} holds {:g}, which overflows {} once it is quantized. Give that name to --keep-f32.",
           in_quotes(weight.name()), end, name_of(activations));
    }
  }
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
    for (int i = 0; i < kLanes; ++i) codes[i] = static_cast<uint8_t>(grid.code(lanes[i] / grid.scale));
    to = count >= kLanes ? std::ranges::copy(codes, to).out : std::copy_n(codes.begin(), count, to);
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
      const Grid grid{static_cast<float>(scales.double_at(at)), zeros.data<uint8_t>()[at], (1 << format.bits) - 1};
      write_codes(group_of(values, format.group, group), grid,
                  codes.mutable_data<uint8_t>() + channel * matrix.depth + k, matrix.depth - k);
    }
  });
  return codes;
}

}  // namespace

QuantizedMatrix quantize_matrix(const FloatMatrix& matrix, const QuantizeMode& mode, DType activations, int threads) {
  const bool is_grouped = mode.group > 0;
  const WeightFormat format{mode.bits, is_grouped ? std::min(mode.group, matrix.depth) : matrix.depth,
                            is_grouped ? Zeros::kWhole : Zeros::kMiddle};
  const DType scale_type = is_grouped && !is_half(activations) ? DType::kBF16 : activations;
  const int64_t groups = ceil_divide(matrix.depth, format.group);

  Tensor wide_scales(DType::kF32, {matrix.channels, groups});
  Tensor zeros(DType::kU8, wide_scales.extents());
  std::vector<Squares> squares(matrix.channels);  // by channel, so that the sum doesn't depend on the threads
  for_each_channel(matrix, threads, [&](int64_t channel, Run values) {
    for (int64_t group = 0; group < groups; ++group) {
      const Run members = group_of(values, format.group, group);
      const Range range = range_of(members);
      check_range(range, *matrix.data, activations);
      const Grid grid = fit(range, mode, scale_type);
      check_rounded_range(range, grid, *matrix.data, activations);
      wide_scales.mutable_data<float>()[channel * groups + group] = grid.scale;
      zeros.mutable_data<uint8_t>()[channel * groups + group] = static_cast<uint8_t>(grid.zero);
      squares[channel] = squares[channel] + squares_of(members, grid);
    }
  });
  const Squares total = std::accumulate(squares.begin(), squares.end(), Squares{});

  const Tensor scales = wide_scales.cast(scale_type);
  const auto produce = [=] { return codes_of(matrix, format, scales, zeros, threads); };
  const std::string& name = matrix.data->name();
  return {.format = format,
          .codes = Constant::deferred(DType::kU8, {matrix.channels, matrix.depth}, produce, name),
          .scales = Constant::from_tensor(scales, name),
          .zeros = is_grouped ? Constant::from_tensor(zeros, name) : nullptr,
          .error = total.weight > 0 ? std::sqrt(total.change / total.weight) : 0};
}

}  // namespace braze
