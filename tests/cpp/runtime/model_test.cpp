// The runtime with no compiler: a hand-written plan whose launches each look their input up in a table.
#include "braze/runtime/model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "braze/runtime/sample_inputs.h"
#include "braze/support/process.h"
#include "runtime/allocations.h"
#include "support/fails_with.h"

void* operator new(size_t bytes) {
  ++braze::allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace braze {
namespace {

constexpr const char* kLookUp = R"(
extern "C" void braze_kernel(const long long* words, long long task, void*, const void*) {
  if ((words[0] | words[2]) % 16 != 0) __builtin_trap();
  const long long index = ((const long long*)words[0])[task];
  long long* fault = (long long*)words[3];
  if (index < 0 || index >= 5) fault[0] = 1, fault[1] = index;
  ((long long*)words[2])[task] = index < 0 || index >= 5 ? 0 : ((const long long*)words[1])[index];
})";

// y = (x + 3) % 5, by three steps of one
Plan look_up_plan(std::string image) {
  using Space = Buffer::Space;
  const Dim n = Dim::symbol("n");
  const TensorType type{DType::kI64, {n}};
  Bucket bucket{
      .buffers = {
          {Space::kInput, 0, type}, {.type = type}, {.type = type}, {Space::kOutput, 0, type}, {Space::kWeight}}};
  for (int i = 0; i < 3; ++i) {
    const KernelCall call{0, {BufferRef{i}, BufferRef{4}, BufferRef{i + 1}, FaultSlot{0}}, n};
    bucket.launches.push_back({.call = call, .reads = {i, 4}, .writes = {i + 1}});
  }
  return {.target = "cpu",
          .kernels = {{"look_up", std::move(image)}},
          .weights = {{"table", 40}},
          .entry_points = {{.inputs = {{"x", type}},
                            .outputs = {{"y", type}},
                            .symbols = {{"n"}},
                            .fault_sites = {{"node 'table'", 5, 0}},
                            .rows = n,
                            .buckets = {bucket}}}};
}

Tensor integers(const std::vector<int64_t>& values) {
  return Tensor::from_integers(DType::kI64, {std::ssize(values)}, values);
}

Model load_model() {
  const TemporaryFolder folder;
  write_file(folder / "kernel.cpp", kLookUp);
  const ProcessResult built =
      run_process({"c++", "-shared", "-fPIC", "-nostdlib", folder / "kernel.cpp", "-o", folder / "kernel.so"});
  if (!built.succeeded) fail("{}", built.output);
  AtomicFile file(folder / "model.braze");
  write_artifact(file, look_up_plan(read_file(folder / "kernel.so", "the kernel")),
                 [](int) {
                   return integers({1, 2, 3, 4, 0});
                 },
                 1, {});
  return Model::load(folder / "model.braze");
}

std::vector<int64_t> run(Context& context, const std::vector<int64_t>& x) {
  const Tensor y = context.run(std::vector{integers(x)}).at(0);
  return {y.data<int64_t>(), y.data<int64_t>() + y.size()};
}

TEST(Model, RunsByNameAndGivesShapes) {
  const Model model = load_model();
  const auto outputs = model.run(std::vector<NamedTensor>{{"x", integers({4, 0}).cast(DType::kU8)}});
  EXPECT_EQ(outputs.at(0).name, "y");
  EXPECT_TRUE(std::ranges::equal(outputs[0].tensor.bytes(), integers({2, 3}).bytes()));
  EXPECT_EQ(model.output_shapes(SymbolValues{{"n", 9}}), std::vector<Extents>{{9}});
}

TEST(Context, OutlivesItsModelAndKeepsOnlySomeShapes) {
  const auto context = load_model().make_context();
  for (int n = 0; n < 200; ++n)
    ASSERT_EQ(run(*context, std::vector<int64_t>(n, n % 5)), std::vector<int64_t>(n, (n + 3) % 5));
  EXPECT_EQ(context->counters().direct_launches, 3 * 199);
  run(*context, std::vector<int64_t>(199));
  EXPECT_EQ(context->counters().shapes_prepared, 200);
  run(*context, {0});
  EXPECT_EQ(context->counters().shapes_prepared, 201);
}

TEST(Context, ReportsABadIndexOnceAndLivesOn) {
  const auto context = load_model().make_context();
  EXPECT_TRUE(fails_with([&] { run(*context, {1, 77}); }, {"index 77", "node 'table'", "-5 to 4", "input 'x'"}));
  EXPECT_EQ(run(*context, {1}), std::vector<int64_t>{4});
}

TEST(Context, StagesMisalignedBuffersAndThenAllocatesNothing) {
  const auto context = load_model().make_context();
  alignas(16) std::array<int64_t, 6> memory{-1, 0, 4, 0, 0, -1};
  const Extents extents{2};
  const TensorView x{&memory[1], DType::kI64, extents};
  const TensorView y{&memory[3], DType::kI64, extents};
  context->enqueue({&x, 1}, {&y, 1}, nullptr);
  EXPECT_EQ(memory, (std::array<int64_t, 6>{-1, 0, 4, 3, 2, -1}));

  const int64_t before = allocations;
  context->enqueue({&y, 1}, {&x, 1}, nullptr);
  context->synchronize();
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(memory, (std::array<int64_t, 6>{-1, 1, 0, 3, 2, -1}));
}

TEST(Context, RefusesAnOutputOfTheWrongShape) {
  const auto context = load_model().make_context();
  Tensor tensor = integers({0, 0});
  const Extents one{1};
  const TensorView x{tensor.mutable_data(), DType::kI64, tensor.extents()};
  const TensorView y{tensor.mutable_data(), DType::kI64, one};
  EXPECT_TRUE(fails_with([&] { context->enqueue({&x, 1}, {&y, 1}, nullptr); }, {"output 'y' is i64[1]", "i64[2]"}));
}

TEST(SampleInputs, CoverAnIndexedAxisAndStayWithinIt) {
  const Tensor x = sample_inputs(look_up_plan("").entry_points[0], {{"n", 200}}).at(0);
  const auto [lowest, highest] = std::ranges::minmax(std::span(x.data<int64_t>(), x.size()));
  EXPECT_EQ(lowest, 0);
  EXPECT_EQ(highest, 4);
}

}  // namespace
}  // namespace braze
