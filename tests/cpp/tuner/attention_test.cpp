// Every candidate for attention, in each form of its keys, against float64. All of a cache that a step must not read is
// NaN.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "braze/fusion/fusion.h"
#include "braze/graph/composite.h"
#include "tuner/every_candidate.h"

namespace braze {
namespace {

enum class Form : uint8_t { kDense, kRagged, kPaged };

struct Lengths {
  int64_t rows;
  int64_t past = 0;  // the keys beyond one for each query
};

struct Case {
  const char* name;
  Form form;
  DType dtype;
  int64_t heads, key_heads, size;
  std::vector<Lengths> sequences;
  std::optional<int64_t> before;
  std::optional<int64_t> after = 0;
  std::optional<double> soft_cap;
  bool has_sinks = false;
  int64_t page_tokens = 32;
  bool is_fp8 = false;

  // Otherwise CTest's names hold its bytes, addresses included.
  friend std::ostream& operator<<(std::ostream& out, const Case& of) { return out << of.name; }
};

// Many sequences, every seventh of them a prompt.
std::vector<Lengths> crowd(int64_t count) {
  std::vector<Lengths> lengths;
  for (int64_t i = 0; i < count; ++i) lengths.push_back({i % 7 == 6 ? 2 + i % 5 : 1, i * i * 37 % 150});
  return lengths;
}

const std::vector<Case>& cases() {
  using enum DType;
  using enum Form;
  static const std::vector<Case> all{
      {"DenseCausal", kDense, kF16, 63, 63, 128, {{390}}},  // so many heads that tiles may go in pairs
      {"DenseWindowWithSinks", kDense, kBF16, 3, 3, 40, {{300, 77}}, 130, 20, {}, true},
      {"DenseCappedHeadsOf256", kDense, kF16, 2, 2, 256, {{131, 60}}, {}, {}, 3},
      {"DenseHeadsOf264", kDense, kF16, 1, 1, 264, {{70, 60}}},
      {"DenseHeadsOf512", kDense, kBF16, 1, 1, 512, {{70, 9}}},
      {"DenseInF32", kDense, kF32, 2, 2, 72, {{150, 900}}},
      {"Ragged", kRagged, kF16, 3, 3, 64, {{200}, {1}, {0}, {64}, {129}, {7}}, {}, {}},
      {"RaggedWindowInF32", kRagged, kF32, 2, 2, 16, {{190}, {5}, {33}}, 40, 40},
      {"LongStep", kPaged, kF16, 4, 4, 128, {{1, 4499}, {1, 0}}},
      {"VeryLongGroupedStep", kPaged, kF16, 4, 1, 128, {{1, 32768}}},
      {"CappedStepsWithSinks", kPaged, kBF16, 14, 2, 64, {{1, 1}, {1, 32}, {1, 517}}, {}, 0, 3, true},
      {"LargeGroupInWindow", kPaged, kF16, 24, 1, 72, {{1, 1100}, {1, 332}, {1, 5}}, 332, 0, {}, false, 16},
      {"StepsOf256", kPaged, kBF16, 2, 1, 256, {{1, 199}, {1, 47}, {1, 3000}, {1, 31}, {1, 64}}},
      {"DraftAcrossPages", kPaged, kF16, 4, 4, 128, {{5, 510}}},
      {"DraftsInWindow", kPaged, kBF16, 6, 1, 72, {{8, 331}, {1, 40}, {2, 0}, {3, 31}}, 100, 0, 3, true, 16},
      {"DraftInShortWindow", kPaged, kF16, 4, 2, 256, {{7, 70}, {9, 60}}, 2},
      {"Fp8Drafts", kPaged, kBF16, 8, 2, 48, {{6, 1021}, {1, 37}, {4, 3}}, {}, 0, {}, false, 32, true},
      {"Crowd", kPaged, kF16, 32, 16, 32, crowd(70)},
      {"MixedInWindow", kPaged, kBF16, 3, 1, 64, {{1, 700}, {131, 401}, {1, 3}, {200, 0}}, 149, 0, {}, true},
      {"VeryLateChunk", kPaged, kF16, 2, 1, 128, {{70, 32730}}},
      {"PromptsOnLongPages", kPaged, kF16, 2, 1, 256, {{150, 401}, {1, 90}, {97, 0}}, 199, 0, {}, false, 192},
      {"MixedInF32", kPaged, kF32, 2, 1, 32, {{1, 33}, {70, 19}}},
      {"OddSizes", kPaged, kF32, 3, 1, 10, {{1, 33}, {70, 19}}, 6, 0, {}, false, 5},
      {"Fp8Steps", kPaged, kBF16, 8, 2, 128, {{1, 1500}, {1, 0}, {1, 37}}, {}, 0, {}, false, 32, true},
      {"Fp8MixedInWindow", kPaged, kF16, 12, 1, 48, {{1, 700}, {131, 401}, {1, 3}, {1, 9}}, 149, 0, 3, true, 32, true},
      {"Fp8Prompts", kPaged, kBF16, 4, 2, 128, {{200, 333}, {1, 40}, {9, 0}}, {}, 0, {}, false, 32, true},
      {"Fp8PromptsOf256", kPaged, kF16, 2, 1, 256, {{150, 401}, {3, 0}}, 199, 0, {}, false, 32, true},
      {"Fp8InF32", kPaged, kF32, 2, 1, 24, {{1, 33}, {70, 19}}, {}, 0, {}, false, 32, true},
  };
  return all;
}

// One run's tensors, and what it must make of them. Over pages the graph doubles q, so that there is something to fuse.
class Example {
 public:
  explicit Example(const Case& of) : c_(of) {
    for (const auto& [rows, past] : c_.sequences) starts_.push_back(starts_.back() + rows);
    const int64_t key_rows = tokens() + (c_.form == Form::kDense ? c_.sequences[0].past : 0);
    inputs = {random({c_.heads, tokens(), c_.size}), random({c_.key_heads, key_rows, c_.size}),
              random({c_.key_heads, key_rows, c_.size})};
    if (c_.form != Form::kDense) inputs.push_back(Tensor::from_integers(DType::kI32, {std::ssize(starts_)}, starts_));
    if (c_.form == Form::kPaged) add_pages();
    if (c_.has_sinks) inputs.push_back(random({c_.heads, 1, 1}));
    // It must not spread to the sequence before.
    if (c_.form == Form::kRagged)
      std::fill_n(inputs[2].mutable_data() + starts_[1] * c_.size * size_of(c_.dtype), 4, std::byte{0xFF});
    for (size_t i = 0; i < 3; ++i) wide_[i] = doubles(inputs[i]);
    for (int64_t head = 0; head < c_.heads; ++head) {
      for (size_t sequence = 0; sequence < c_.sequences.size(); ++sequence) {
        for (int64_t row = 0; row < c_.sequences[sequence].rows; ++row) attend(head, sequence, row);
      }
    }
  }

  Graph graph() const {
    Graph graph;
    Builder builder(graph);
    std::vector<ValueId> x;
    for (const Tensor& input : inputs) x.push_back(builder.input("x", {input.dtype(), to_shape(input.extents())}));
    AttentionOp op{.band = {c_.before, c_.after}, .has_sinks = c_.has_sinks};
    if (c_.form == Form::kRagged) op.keys = RaggedKeys{};
    if (c_.form == Form::kPaged) {
      op.keys = PagedKeys{0, cache_before.extents()[0], c_.page_tokens, c_.is_fp8};
      x[0] = builder.apply(Function::kAdd, {x[0], x[0]});
    }
    builder.output(
        "y", scaled_attention(builder, op, x, (c_.form == Form::kPaged ? 1 : 2) / std::sqrt(c_.size), c_.soft_cap));
    verify(graph);
    return graph;
  }

  // It has the step's tokens, and nothing else has changed but for the rest of a sequence's last page.
  void check_cache(const Tensor& cache) const {
    const std::vector<double> values = doubles(cache);
    for (size_t i = 0; i < values.size(); ++i) {
      if (cache_after_[i] == kAnything || (std::isnan(cache_after_[i]) && std::isnan(values[i]))) continue;
      ASSERT_EQ(values[i], cache_after_[i]) << "in the cache at " << i;
    }
  }

  std::vector<Tensor> inputs;
  Tensor cache_before;
  std::vector<double> result;

 private:
  static constexpr double kAnything = 96;

  int64_t tokens() const { return starts_.back(); }

  static std::vector<double> doubles(const Tensor& tensor) {
    const Tensor wide = tensor.cast(DType::kF64);
    return {wide.data<double>(), wide.data<double>() + wide.size()};
  }

  Tensor as_cached(const Extents& extents, const std::vector<double>& values) const {
    return Tensor::from_doubles(c_.is_fp8 ? DType::kE4M3 : c_.dtype, extents, values);
  }

  Tensor random(const Extents& extents) {
    std::vector<double> values(element_count(extents));
    for (double& value : values) value = std::uniform_real_distribution(-2.0, 2.0)(generator_);
    return Tensor::from_doubles(c_.dtype, extents, values);
  }

  // Pages are dealt out of order. Page 0 is nobody's, and stands in the table wherever no page is needed.
  void add_pages() {
    std::vector<int64_t> lengths;
    for (const auto& [rows, past] : c_.sequences) lengths.push_back(rows + past);
    const auto count = std::ssize(lengths);
    blocks_ = std::ranges::max(lengths) / c_.page_tokens + 2;
    table_.resize(count * blocks_);
    std::iota(table_.begin(), table_.end(), 1);
    std::ranges::shuffle(table_, generator_);
    const Extents extents{count * blocks_ + 1, 2, c_.key_heads, c_.page_tokens, c_.size};
    const std::vector<double> old = doubles(random(extents));
    std::vector<double> before(old.size(), NAN);
    cache_after_ = before;
    for (int64_t sequence = 0; sequence < count; ++sequence) {
      const int64_t past = c_.sequences[sequence].past;
      const int64_t oldest = std::max<int64_t>(past - c_.before.value_or(past), 0);
      for (int64_t key = 0; key < blocks_ * c_.page_tokens; ++key) {
        const int64_t block = key / c_.page_tokens;
        if (block < oldest / c_.page_tokens || block * c_.page_tokens >= lengths[sequence]) {
          table_[sequence * blocks_ + block] = 0;
          continue;
        }
        for (int64_t i = 0; i < 2 * c_.key_heads * c_.size; ++i) {
          const int64_t part = i / c_.size / c_.key_heads;
          const int64_t head = i / c_.size % c_.key_heads;
          const int64_t at = in_cache(part, head, sequence, key) + i % c_.size;
          const int64_t given = (head * tokens() + starts_[sequence] + key - past) * c_.size + i % c_.size;
          if (key < past) before[at] = old[at];
          cache_after_[at] = key < past                ? old[at]
                             : key < lengths[sequence] ? inputs[1 + part].double_at(given)
                                                       : kAnything;
        }
      }
    }
    inputs.push_back(Tensor::from_integers(DType::kI32, {count}, lengths));
    inputs.push_back(Tensor::from_integers(DType::kI32, {count, blocks_}, table_));
    cache_before = as_cached(extents, before);
    cache_after_ = doubles(as_cached(extents, cache_after_));
  }

  int64_t in_cache(int64_t part, int64_t head, size_t sequence, int64_t key) const {
    const int64_t page = table_[sequence * blocks_ + key / c_.page_tokens];
    return (((2 * page + part) * c_.key_heads + head) * c_.page_tokens + key % c_.page_tokens) * c_.size;
  }

  // Of K (part 0) or V (part 1).
  const double* row_of(int64_t part, int64_t head, size_t sequence, int64_t key) const {
    if (c_.form == Form::kPaged) return &cache_after_[in_cache(part, head / (c_.heads / c_.key_heads), sequence, key)];
    return &wide_[1 + part][(head * inputs[1].extents()[1] + starts_[sequence] + key) * c_.size];
  }

  void attend(int64_t head, size_t sequence, int64_t row) {
    const auto [rows, past] = c_.sequences[sequence];
    const double* q = &wide_[0][(head * tokens() + starts_[sequence] + row) * c_.size];
    std::vector<double> mixed(c_.size);
    double total = c_.has_sinks ? std::exp(inputs.back().double_at(head)) : 0;
    const int64_t end = std::min(past + row + c_.after.value_or(rows) + 1, past + rows);
    for (int64_t key = std::max<int64_t>(past + row - c_.before.value_or(past + row), 0); key < end; ++key) {
      const double score =
          2 * std::inner_product(q, q + c_.size, row_of(0, head, sequence, key), 0.0) / std::sqrt(c_.size);
      const double weight = std::exp(c_.soft_cap ? *c_.soft_cap * std::tanh(score / *c_.soft_cap) : score);
      const double* v = row_of(1, head, sequence, key);
      for (int64_t i = 0; i < c_.size; ++i) mixed[i] += weight * v[i];
      total += weight;
    }
    for (const double sum : mixed) result.push_back(sum / total);
  }

  const Case& c_;
  std::mt19937 generator_{7};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  std::vector<int64_t> starts_{0};
  int64_t blocks_ = 0;
  std::vector<int64_t> table_;
  std::array<std::vector<double>, 3> wide_;  // q, k and v
  std::vector<double> cache_after_;
};

class AttentionKernels : public testing::TestWithParam<std::tuple<bool, Case>> {};

TEST_P(AttentionKernels, EveryCandidateMatchesFloat64AndAppendsOnlyItsTokens) {
  const auto& [on_gpu, of] = GetParam();
  std::string why_not;
  const Target* target = target_to_test(on_gpu, why_not);
  if (target == nullptr) SKIP_GPU_TEST("needs an NVIDIA GPU: " + why_not);

  if (of.is_fp8 && on_gpu && !target->has_fp8) return;

  const Example example(of);
  const FusedGraph fused = fuse(example.graph());
  ASSERT_EQ(fused.regions.size(), 1);
  const Region& region = fused.regions[0].region;
  EXPECT_EQ(own_candidates(region, *target).size() > 1, on_gpu && of.size % 8 == 0);
  std::map<size_t, Tensor> given;
  for (size_t i = 0; const int id : fused.regions[0].storages) {
    const Storage& storage = fused.storages[id];
    if (storage.input >= 0) given[i] = example.inputs[storage.input];
    if (storage.cache) given[i] = example.cache_before;
    ++i;
  }

  // Values are at most 2, and a weight and the result are each rounded once.
  const double bound = of.dtype == DType::kF32 ? 2e-5 : 4 * (of.dtype == DType::kF16 ? 0x1p-11 : 0x1p-8);
  run_every_candidate(region, *target, given, [&](std::span<const Tensor> buffers) {
    if (of.form == Form::kPaged) example.check_cache(buffers.front());
    expect_near(buffers.back(), example.result, bound);
  });
}

TEST(DecodeAttention, ClustersThatLeaveSmsIdleHaveTheDeepestRings) {
  const auto rings_of_clusters = [](int64_t key_heads) {
    const FusedGraph fused = fuse(Example({"", Form::kPaged, DType::kF16, 32, key_heads, 128, {{1, 31}}}).graph());
    std::set<std::string> rings;
    for (const Candidate& candidate : own_candidates(fused.regions[0].region, target_named("sm_90"))) {
      const size_t end = candidate.name.find(", keys over");
      if (end != std::string::npos) rings.insert(candidate.name.substr(0, end));
    }
    return rings;
  };
  EXPECT_EQ(rings_of_clusters(8), std::set<std::string>{"decode_attention 8 warps, 2 stages"});
  EXPECT_EQ(rings_of_clusters(32).size(), 3);
}

INSTANTIATE_TEST_SUITE_P(, AttentionKernels, testing::Combine(testing::Bool(), testing::ValuesIn(cases())),
                         [](const auto& each) {
                           return std::string(std::get<0>(each.param) ? "Gpu" : "Cpu") + std::get<1>(each.param).name;
                         });

}  // namespace
}  // namespace braze
