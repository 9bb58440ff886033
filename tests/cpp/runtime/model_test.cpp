#include "braze/runtime/model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "braze/runtime/sample_inputs.h"
#include "runtime/look_up_model.h"
#include "support/fails_with.h"

namespace {
thread_local int64_t allocations = 0;  // this thread's calls of operator new
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace braze {
namespace {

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
  EXPECT_TRUE(fails_with([&] { run(*context, {1, 77}); }, {"index 77", "node 'table'", "5 entries", "input 'x'"}));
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
