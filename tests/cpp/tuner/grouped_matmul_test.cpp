// Every candidate for a grouped matmul against float64. The weights of a group with no rows are NaN.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "braze/graph/float_codes.h"
#include "tuner/every_candidate.h"

namespace braze {
namespace {

constexpr int64_t kColumns = 208;
constexpr int64_t kDepth = 640;

struct Case {
  const char* name;
  DType dtype;
  std::optional<WeightFormat> format;
  std::vector<int64_t> sizes;  // of the groups

  friend std::ostream& operator<<(std::ostream& out, const Case& of) { return out << of.name; }
};

// As in a decode step.
std::vector<int64_t> few_of_many() {
  std::vector<int64_t> sizes(70);
  for (const int group : {1, 31, 32, 32, 40, 69}) ++sizes[group];
  return sizes;
}

std::vector<Case> cases() {
  const std::vector<int64_t> skewed{0, 300, 1, 0, 64, 129, 0};
  return {{"FewRows", DType::kBF16, {}, few_of_many()},
          {"Skewed", DType::kF16, {}, skewed},
          {"FewRowsInInt4", DType::kF16, WeightFormat{4, 128}, few_of_many()},
          {"SkewedInInt4", DType::kBF16, WeightFormat{4, 64}, skewed},
          {"FewRowsInFp8", DType::kBF16, WeightFormat{8, 640, Zeros::kMiddle, true}, {2, 0, 9}},
          {"SkewedInFp4", DType::kBF16, WeightFormat{4, 32, Zeros::kMiddle, true}, skewed}};
}

// The buffers are x, the weights or their codes, the groups' ends, y, and any scales.
class Example {
 public:
  explicit Example(const Case& of) : c_(of), channels_(std::ssize(of.sizes) * kColumns), weights_(channels_ * kDepth) {
    std::vector<int64_t> ends(of.sizes.size());
    std::partial_sum(of.sizes.begin(), of.sizes.end(), ends.begin());
    const int64_t rows = ends.back();
    std::vector<double> x(rows * kDepth);
    std::ranges::generate(x, [&] { return between(-8, 8) / 8.0; });
    given[0] = Tensor::from_doubles(of.dtype, {rows, kDepth}, x);
    given[2] = Tensor::from_integers(DType::kI32, {std::ssize(ends)}, ends);
    of.format ? add_codes(*of.format) : add_floats();
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t first = (std::ranges::upper_bound(ends, row) - ends.begin()) * kColumns;
      for (int64_t channel = first; channel < first + kColumns; ++channel) {
        const auto left = x.begin() + row * kDepth;
        result.push_back(std::inner_product(left, left + kDepth, weights_.begin() + channel * kDepth, 0.0));
      }
    }
  }

  Region region() const {
    const Shape domain{1, given.at(0).extents()[0], kColumns};
    MatMul matmul{.left = {0, 0, kDepth, 1}, .right = {1, 0, 1, kDepth}, .depth = kDepth, .product_type = c_.dtype};
    matmul.groups = std::ssize(c_.sizes);
    matmul.group_ends = 2;
    if (c_.format) matmul.packed = PackedWeight{*c_.format, 4, -1};
    Region made{.kind = matmul,
                .domain = domain,
                .body = {{Accumulated{}}, {Store{3, linearize(identity_index(domain), domain)}, DType::kF32, {0}}}};
    for (const auto& [id, tensor] : given) {
      made.buffers.push_back({.type = {tensor.dtype(), to_shape(tensor.extents())}, .is_weight = id == 1 || id == 4});
    }
    made.buffers.insert(made.buffers.begin() + 3, {.type = {DType::kF32, domain}, .is_written = true});
    return made;
  }

  std::map<size_t, Tensor> given;
  std::vector<double> result;

 private:
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }
  double or_nan(int64_t channel, double value) const { return c_.sizes[channel / kColumns] > 0 ? value : NAN; }

  void add_floats() {
    for (int64_t i = 0; i < std::ssize(weights_); ++i) weights_[i] = or_nan(i / kDepth, between(-16, 16) / 64.0);
    given[1] = Tensor::from_doubles(c_.dtype, {channels_, kDepth}, weights_);
  }

  void add_codes(const WeightFormat& format) {
    const int64_t strips = channels_ / kStripChannels;
    Tensor codes(DType::kU32, {kDepth / kChunkDepth, strips, chunk_words(format.bits)});
    std::fill_n(codes.mutable_data<uint32_t>(), codes.size(), 0);
    std::vector<double> scales(kDepth / format.group * channels_);
    for (int64_t i = 0; i < std::ssize(scales); ++i) scales[i] = or_nan(i % channels_, std::ldexp(1, between(-7, -5)));
    for (int64_t i = 0; i < std::ssize(weights_); ++i) {
      const int64_t channel = i / kDepth;
      const int64_t k = i % kDepth;
      const uint8_t code = format.bits == 8 ? to_e4m3(static_cast<float>(between(-16, 16)) / 2).bits : between(0, 15);
      const double steps = !format.is_float   ? code - 8
                           : format.bits == 8 ? value_of_code<8>(code)
                                              : value_of_code<4>(code);
      weights_[i] = steps * scales[k / format.group * channels_ + channel];
      const auto [word, shift] =
          place_of_code(format.bits, static_cast<int>(channel % kStripChannels), static_cast<int>(k % kChunkDepth));
      const int64_t chunk = k / kChunkDepth * strips + channel / kStripChannels;
      codes.mutable_data<uint32_t>()[chunk * chunk_words(format.bits) + word] |= uint32_t{code} << shift;
    }
    given[1] = codes;
    given[4] = Tensor::from_doubles(c_.dtype, {kDepth / format.group, channels_}, scales);
  }

  const Case& c_;
  int64_t channels_;
  std::vector<double> weights_;  // [channels, K]
  std::mt19937 random_{7};       // NOLINT(cert-msc32-c, cert-msc51-cpp)
};

class GroupedMatmul : public testing::TestWithParam<std::tuple<bool, Case>> {};

// Every product and sum is exact in f32.
TEST_P(GroupedMatmul, EveryCandidateMatchesFloat64) {
  const auto& [on_gpu, of] = GetParam();
  std::string why_not;
  const Target* target = target_to_test(on_gpu, why_not);
  if (target == nullptr) SKIP_GPU_TEST("needs an NVIDIA GPU: " + why_not);
  const Example example(of);
  const Region region = example.region();
  for (const char* name : {"sm_80", "sm_90"}) {
    const std::vector<Candidate> all = own_candidates(region, target_named(name));
    EXPECT_FALSE(std::ranges::min_element(all, {}, &Candidate::estimate_us)->is_plain) << name;
  }
  run_every_candidate(region, *target, example.given,
                      [&](std::span<const Tensor> buffers) { expect_near(buffers[3], example.result, 0); });
}

INSTANTIATE_TEST_SUITE_P(, GroupedMatmul, testing::Combine(testing::Bool(), testing::ValuesIn(cases())),
                         [](const auto& each) {
                           return std::string(std::get<0>(each.param) ? "Gpu" : "Cpu") + std::get<1>(each.param).name;
                         });

}  // namespace
}  // namespace braze
