// Every candidate for attention over a cache, against float64. All of the cache that holds no token is NaN.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "braze/fusion/fusion.h"
#include "braze/graph/builder.h"
#include "braze/runtime/device.h"
#include "braze/runtime/gpu.h"
#include "braze/support/file.h"
#include "braze/support/parallel.h"
#include "braze/tuner/lone_plan.h"
#include "support/skip_gpu_test.h"

namespace braze {
namespace {

struct Case {
  const char* name;
  DType dtype;
  int64_t heads, key_heads, size, tokens, capacity, window;
  std::vector<int64_t> pasts;  // for each row. They take the cache's sequences from the last down

  // Otherwise CTest's names hold its bytes, addresses included.
  friend std::ostream& operator<<(std::ostream& out, const Case& of) { return out << of.name; }
};

const std::vector<Case>& cases() {
  using enum DType;
  static const std::vector<Case> all{
      {"LongStep", kF16, 4, 4, 128, 1, 4500, 0, {4499, 0}},
      {"VeryLongGroupedStep", kF16, 4, 1, 128, 1, 32800, 0, {32768}},
      {"GroupedSteps", kBF16, 14, 2, 64, 1, 700, 0, {1, 16, 517}},
      {"LargeGroupInWindow", kF16, 12, 1, 80, 1, 1200, 333, {1100, 332, 5}},
      {"ManySteps", kF16, 32, 32, 32, 1, 200, 0, {199, 47, 130}},
      {"OddStep", kF32, 3, 1, 10, 1, 50, 7, {33, 0}},
      {"FirstChunk", kF16, 4, 2, 128, 200, 200, 0, {0}},
      {"LaterChunkInWindow", kBF16, 3, 1, 64, 131, 700, 150, {401}},
      {"VeryLateChunk", kF16, 2, 1, 64, 70, 32800, 0, {32730}},
      {"OddChunk", kF32, 2, 2, 6, 70, 90, 0, {19}},
  };
  return all;
}

// One run's tensors, and what it must make of them. The graph doubles q, so that there is something to fuse.
class Example {
 public:
  explicit Example(const Case& of) : c_(of), rows_(std::ssize(of.pasts)), sequences_(rows_ + 1) {
    std::vector<int64_t> places;
    for (int64_t row = 0; row < rows_; ++row) places.insert(places.end(), {sequence_of(row), c_.pasts[row]});
    for (const int64_t heads : {c_.heads, c_.key_heads, c_.key_heads}) {
      inputs.push_back(random({rows_, heads, c_.tokens, c_.size}));
    }
    inputs.push_back(Tensor::from_integers(DType::kI32, {rows_, 2}, places));
    const Extents extents{sequences_, 2, c_.key_heads, c_.capacity, c_.size};
    const Tensor old = random(extents);
    std::vector<double> before(old.size(), NAN);
    after_ = before;
    for (int64_t line = 0; line < rows_ * 2 * c_.key_heads; ++line) {
      const int64_t row = line / (2 * c_.key_heads);
      const int64_t start = start_of(row, line % (2 * c_.key_heads));
      const int64_t held = c_.pasts[row] * c_.size;
      const Tensor& added = inputs[1 + line / c_.key_heads % 2];
      for (int64_t i = start; i < start + held; ++i) before[i] = after_[i] = old.double_at(i);
      for (int64_t i = 0, count = c_.tokens * c_.size; i < count; ++i) {
        after_[start + held + i] = added.double_at((row * c_.key_heads + line % c_.key_heads) * count + i);
      }
    }
    cache_before = Tensor::from_doubles(c_.dtype, extents, before);
    cache_after = Tensor::from_doubles(c_.dtype, extents, after_);
    for (int64_t query = 0; query < rows_ * c_.heads * c_.tokens; ++query) attend(query);
  }

  Graph graph() const {
    Graph graph;
    Builder builder(graph);
    std::vector<ValueId> x;
    for (const Tensor& input : inputs) x.push_back(builder.input("x", {input.dtype(), to_shape(input.extents())}));
    const ValueId q = builder.apply(Function::kAdd, {x[0], x[0]});
    builder.output("y",
                   builder.cached_attention({0, sequences_, c_.capacity, c_.window, scale()}, q, x[1], x[2], x[3]));
    verify(graph);
    return graph;
  }

  std::vector<Tensor> inputs;
  Tensor cache_before;
  Tensor cache_after;
  std::vector<double> result;

 private:
  double scale() const { return 1 / std::sqrt(c_.size); }
  int64_t sequence_of(int64_t row) const { return sequences_ - 1 - row; }
  int64_t start_of(int64_t row, int64_t head) const {
    return (sequence_of(row) * 2 * c_.key_heads + head) * c_.capacity * c_.size;
  }

  Tensor random(const Extents& extents) {
    std::vector<double> values(element_count(extents));
    for (double& value : values) value = std::uniform_real_distribution(-2.0, 2.0)(generator_);
    return Tensor::from_doubles(c_.dtype, extents, values);
  }

  void attend(int64_t query) {
    const int64_t row = query / c_.tokens / c_.heads;
    const int64_t head = query / c_.tokens % c_.heads / (c_.heads / c_.key_heads);
    const int64_t end = c_.pasts[row] + query % c_.tokens + 1;
    const Tensor queries = Tensor(c_.dtype, {c_.size}, inputs[0].data() + query * c_.size * size_of(c_.dtype), nullptr);
    const Tensor wide = queries.cast(DType::kF64);
    const double* q = wide.data<double>();
    std::vector<double> mixed(c_.size);
    double total = 0;
    for (int64_t key = c_.window > 0 ? std::max<int64_t>(end - c_.window, 0) : 0; key < end; ++key) {
      const double* k = after_.data() + start_of(row, head) + key * c_.size;
      const double* v = after_.data() + start_of(row, c_.key_heads + head) + key * c_.size;
      const double weight = std::exp(2 * scale() * std::inner_product(q, q + c_.size, k, 0.0));
      for (int64_t i = 0; i < c_.size; ++i) mixed[i] += weight * v[i];
      total += weight;
    }
    for (const double sum : mixed) result.push_back(sum / total);
  }

  const Case& c_;
  int64_t rows_;
  int64_t sequences_;
  std::mt19937 generator_{7};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  std::vector<double> after_;
};

// The region's buffers after one run. All but the inputs and the cache start as NaN.
std::vector<Tensor> run(const Plan& plan, const FusedGraph& fused, const Example& example) {
  Device& device = Device::for_plan(plan, 0);
  const Bucket& bucket = plan.entry_points[0].buckets[0];
  const std::vector<int>& storages = fused.regions[0].storages;
  std::vector<Tensor> tensors;
  std::vector<Memory> memories;
  std::vector<std::byte*> addresses;
  for (size_t i = 0; i < bucket.buffers.size(); ++i) {
    Tensor& tensor = tensors.emplace_back(bucket.buffers[i].type.dtype, evaluate(bucket.buffers[i].type.shape, {}));
    std::fill_n(tensor.mutable_data(), tensor.byte_size(), std::byte{0xFF});
    const Storage storage = i < storages.size() ? fused.storages[storages[i]] : Storage();
    if (storage.input >= 0) std::ranges::copy(example.inputs[storage.input].bytes(), tensor.mutable_data());
    if (storage.cache) std::ranges::copy(example.cache_before.bytes(), tensor.mutable_data());
    addresses.push_back(memories.emplace_back(device.allocate(tensor.byte_size(), "a test")).get());
  }
  const std::unique_ptr<Program> program = device.load(plan);
  const auto steps = program->prepare(bucket.launches, bucket.buffers, {});
  const std::unique_ptr<Queue> queue = device.make_queue();
  queue->submit(queue->own_stream(), [&](Stream stream) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      queue->copy(addresses[i], tensors[i].data(), tensors[i].byte_size(), Queue::Direction::kToDevice, stream);
    }
    for (const auto& step : steps) step->launch({addresses}, stream);
    for (size_t i = 0; i < tensors.size(); ++i) {
      queue->copy(tensors[i].mutable_data(), addresses[i], tensors[i].byte_size(), Queue::Direction::kToHost, stream);
    }
  });
  queue->synchronize();
  tensors.resize(storages.size());
  return tensors;
}

class CachedAttentionKernels : public testing::TestWithParam<std::tuple<bool, Case>> {};

TEST_P(CachedAttentionKernels, EveryCandidateMatchesFloat64AndAppendsOnlyItsTokens) {
  const auto& [on_gpu, of] = GetParam();
  std::string why_not;
  const std::optional<GpuInfo> gpu = on_gpu ? find_gpu(0, why_not) : std::nullopt;
  const Target* target = gpu ? best_target_for(gpu->compute_capability) : on_gpu ? nullptr : &target_named("cpu");
  if (target == nullptr) SKIP_GPU_TEST("needs an NVIDIA GPU: " + why_not);

  const Example example(of);
  const FusedGraph fused = fuse(example.graph());
  ASSERT_EQ(fused.regions.size(), 1);
  const Region& region = fused.regions[0].region;
  const SymbolValues symbols;
  const Workload workload{*target, symbols};
  const Backend& backend = *std::ranges::find(all_backends(), on_gpu ? "native" : "cpu", &Backend::name);
  const std::vector<Candidate> candidates = backend.candidates(region, workload);
  EXPECT_EQ(candidates.size() > 1, on_gpu && is_half(of.dtype));

  const TemporaryFolder folder;
  Cache cache(folder.path(), int64_t{1} << 30);
  const Reporter reporter;
  KernelBuilder builder(*target, {.jobs = core_count()}, cache, reporter);
  std::vector<const KernelSource*> sources;
  for (const Candidate& candidate : candidates) std::ranges::copy(sources_of(candidate), std::back_inserter(sources));
  builder.build(sources);

  // Values are at most 2, and a weight and the result are each rounded once.
  const double bound = of.dtype == DType::kF32 ? 2e-5 : 4 * (of.dtype == DType::kF16 ? 0x1p-11 : 0x1p-8);
  for (const Candidate& candidate : candidates) {
    SCOPED_TRACE(candidate.name);
    Plan plan = lone_plan(region, candidate, workload, builder);
    for (size_t i = 0; const KernelSource* source : sources_of(candidate))
      plan.kernels[i++].image = builder.image(*source);
    const std::vector<Tensor> tensors = run(plan, fused, example);
    EXPECT_TRUE(std::ranges::equal(tensors.front().bytes(), example.cache_after.bytes()));
    for (int64_t i = 0; i < std::ssize(example.result); ++i) {
      ASSERT_NEAR(tensors.back().double_at(i), example.result[i], bound) << "at " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CachedAttentionKernels, testing::Combine(testing::Bool(), testing::ValuesIn(cases())),
                         [](const auto& each) {
                           return std::string(std::get<0>(each.param) ? "Gpu" : "Cpu") + std::get<1>(each.param).name;
                         });

}  // namespace
}  // namespace braze
