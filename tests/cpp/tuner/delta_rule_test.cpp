// The delta rule's kernels against its definition in float64: prompts and single tokens, fresh and from snapshots.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "tuner/every_candidate.h"

namespace braze {
namespace {

constexpr int64_t kHeads = 4;
constexpr int64_t kKeyHeads = 2;
constexpr int64_t kTaps = 4;
constexpr int64_t kPageTokens = 64;
constexpr int64_t kBlocks = 3;
// Each sequence's new tokens, and those before them.
constexpr auto kSequences = std::to_array<std::pair<int64_t, int64_t>>({{150, 0}, {1, 70}, {45, 21}, {2, 63}, {1, 0}});

struct Case {
  const char* name;
  DType dtype;
  int64_t key_size, value_size;

  friend std::ostream& operator<<(std::ostream& out, const Case& of) { return out << of.name; }
};

constexpr auto kCases = std::to_array<Case>({{"InBF16", DType::kBF16, 128, 128},
                                             {"InF16", DType::kF16, 48, 80},
                                             {"SmallHeads", DType::kF16, 16, 16},
                                             {"OddSizesInF32", DType::kF32, 12, 40}});

// The buffers are the operands, then the result, and then the snapshots.
class Example {
 public:
  explicit Example(const Case& of)
      : c_(of),
        channels_(2 * of.key_size + of.value_size),
        floats_(of.key_size * of.value_size + (kTaps - 1) * channels_) {
    constexpr int64_t kCount = std::ssize(kSequences);
    std::vector<int64_t> lengths;
    for (const auto& [tokens, past] : kSequences) {
      starts_.push_back(starts_.back() + tokens);
      lengths.push_back(tokens + past);
    }
    std::vector<int64_t> table(kCount * kBlocks);
    std::iota(table.rbegin(), table.rend(), 0);
    const int64_t width = 2 * kKeyHeads * of.key_size + kHeads * of.value_size;
    given = {{0, random(of.dtype, {starts_.back(), width}, -2, 2)},
             {1, random(DType::kF32, {width, kTaps}, -0.7, 0.7)},
             {2, random(DType::kF32, {starts_.back(), kHeads}, -0.2, 0)},
             {3, random(DType::kF32, {starts_.back(), kHeads}, 0, 1)},
             {4, Tensor::from_integers(DType::kI32, {kCount + 1}, starts_)},
             {5, Tensor::from_integers(DType::kI32, {kCount}, lengths)},
             {6, Tensor::from_integers(DType::kI32, {kCount, kBlocks}, table)},
             {8, random(DType::kF32, {kCount * kBlocks, kHeads, floats_}, -1, 1)}};
    snapshots.assign(given[8].data<float>(), given[8].data<float>() + given[8].size());
    result.resize(starts_.back() * kHeads * of.value_size);
    for (int64_t i = 0; i < kCount * kHeads; ++i) recur(i / kHeads, i % kHeads);
  }

  Region region() const {
    Region made{.kind = DeltaRule{{0, 1, 2, 3, 4, 5, 6}, 7, 8, kPageTokens, kKeyHeads, c_.key_size},
                .domain = {starts_.back(), kHeads, c_.value_size}};
    for (const auto& [id, tensor] : given) made.buffers.push_back({{tensor.dtype(), to_shape(tensor.extents())}});
    made.buffers.back().is_written = made.buffers.back().is_state = true;
    made.buffers.insert(made.buffers.begin() + 7, {.type = {c_.dtype, made.domain}, .is_written = true});
    return made;
  }

  std::map<size_t, Tensor> given;
  std::vector<double> result, snapshots;

 private:
  Tensor random(DType dtype, const Extents& extents, double low, double high) {
    std::vector<double> values(element_count(extents));
    for (double& value : values) value = std::uniform_real_distribution(low, high)(random_);
    return Tensor::from_doubles(dtype, extents, values);
  }

  // q, k and v. `window` has the last inputs, the oldest first.
  std::vector<double> convolve(std::span<double> window, int64_t head, int64_t token) {
    std::vector<double> outputs;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const int64_t part = std::min<int64_t>(channel / c_.key_size, 2);
      const int64_t within = part < 2 ? head * kKeyHeads / kHeads * c_.key_size : head * c_.value_size;
      const int64_t column = part * kKeyHeads * c_.key_size + within + channel - part * c_.key_size;
      const double input = given[0].double_at(token * given[0].extents()[1] + column);
      double sum = input * given[1].double_at(column * kTaps + kTaps - 1);
      for (int64_t tap = 0; tap + 1 < kTaps; ++tap) {
        sum += window[tap * channels_ + channel] * given[1].double_at(column * kTaps + tap);
        window[tap * channels_ + channel] = tap + 2 < kTaps ? window[(tap + 1) * channels_ + channel] : input;
      }
      outputs.push_back(sum / (1 + std::exp(-sum)));
    }
    for (const auto start : {outputs.begin(), outputs.begin() + c_.key_size}) {
      const double norm = std::sqrt(std::inner_product(start, start + c_.key_size, start, 1e-6));
      std::for_each(start, start + c_.key_size, [&](double& x) { x /= norm; });
    }
    return outputs;
  }

  void recur(int64_t sequence, int64_t head) {
    const auto [tokens, past] = kSequences[sequence];
    const auto snapshot_at = [&](int64_t position) {
      return snapshots.begin() +
             (given[6].integer_at(sequence * kBlocks + position / kPageTokens) * kHeads + head) * floats_;
    };
    std::vector<double> own(floats_);
    if (past > 0) std::copy_n(snapshot_at(past - 1), floats_, own.begin());
    for (int64_t i = 0; i < tokens; ++i) {
      const int64_t row = (starts_[sequence] + i) * kHeads + head;
      const std::vector<double> x = convolve(std::span(own).subspan(c_.key_size * c_.value_size), head, row / kHeads);
      const double decay = std::exp(given[2].double_at(row));
      for (int64_t column = 0; column < c_.value_size; ++column) {
        const auto state = [&](int64_t key) -> double& { return own[key * c_.value_size + column]; };
        double lack = x[2 * c_.key_size + column];
        for (int64_t key = 0; key < c_.key_size; ++key) lack -= x[c_.key_size + key] * (state(key) *= decay);
        for (int64_t key = 0; key < c_.key_size; ++key) {
          state(key) += x[c_.key_size + key] * given[3].double_at(row) * lack;
          result[row * c_.value_size + column] += x[key] * state(key) / std::sqrt(c_.key_size);
        }
      }
      std::ranges::copy(own, snapshot_at(past + i));
    }
  }

  const Case& c_;
  int64_t channels_;  // of one head
  int64_t floats_;    // in its snapshot
  std::vector<int64_t> starts_{0};
  std::mt19937 random_{7};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
};

class DeltaRuleKernels : public testing::TestWithParam<std::tuple<bool, Case>> {};

TEST_P(DeltaRuleKernels, GiveFloat64sResultsAndSnapshots) {
  const auto& [on_gpu, of] = GetParam();
  std::string why_not;
  const Target* target = target_to_test(on_gpu, why_not);
  if (target == nullptr) SKIP_GPU_TEST("needs an NVIDIA GPU: " + why_not);
  const Example example(of);
  const Region region = example.region();
  EXPECT_EQ(own_candidates(region, target_named("sm_80")).front().name.starts_with("chunked"), is_half(of.dtype));
  // A state's elements reach 2, and a few roundings go into each.
  const double bound = of.dtype == DType::kF32 ? 2e-5 : 8 * (of.dtype == DType::kF16 ? 0x1p-11 : 0x1p-8);
  run_every_candidate(region, *target, example.given, [&](std::span<const Tensor> buffers) {
    expect_near(buffers[7], example.result, bound / std::sqrt(region.as<DeltaRule>()->key_size));
    expect_near(buffers[8], example.snapshots, bound);
  });
}

INSTANTIATE_TEST_SUITE_P(, DeltaRuleKernels, testing::Combine(testing::Bool(), testing::ValuesIn(kCases)),
                         [](const auto& each) {
                           return std::string(std::get<0>(each.param) ? "Gpu" : "Cpu") + std::get<1>(each.param).name;
                         });

}  // namespace
}  // namespace braze
