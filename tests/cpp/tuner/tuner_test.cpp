#include <cstdlib>

#include "braze/runtime/gpu.h"
#include "braze/tuner/contest.h"
#include "braze/tuner/shortlist.h"
#include "support/fails_with.h"
#include "support/skip_gpu_test.h"
#include "tuner/planted.h"

namespace braze {
namespace {

using enum Rival::Outcome;

// On the CPU, and on the GPU if there is one.
class Racing : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (!GetParam()) return;
    std::string why_not;
    const std::optional<GpuInfo> gpu = find_gpu(0, why_not);
    if (!gpu || best_target_for(gpu->compute_capability) == nullptr) SKIP_GPU_TEST("needs an NVIDIA GPU: " + why_not);
    machine.target = best_target_for(gpu->compute_capability);
    machine.options.venue.processor = {gpu->name, std::string(machine.target->name)};
  }

  Machine machine;
};
INSTANTIATE_TEST_SUITE_P(On, Racing, testing::Bool(), [](const auto& is_gpu) { return is_gpu.param ? "gpu" : "cpu"; });

TEST_P(Racing, MeasurementOverrulesEstimatesAndIsNotRepeated) {
  plants = {{"slow", kSlow, 5}, {"quick", kRight, 10}, {"hopeless", "not even C++", 1000}};
  const Machine::Run cold = machine.run();
  EXPECT_EQ(cold.winner(), "quick");
  EXPECT_TRUE(has(cold.choices[0].reason, "the fastest of 2 measured"));
  EXPECT_EQ(cold.rival("slow").outcome, kMeasured);
  EXPECT_EQ(cold.rival("hopeless").outcome, kEstimated);
  EXPECT_EQ(cold.candidates_measured, 2);
  EXPECT_EQ(cold.kernels_compiled, 3);  // with the reference
  EXPECT_EQ(cold.notes, "");

  setenv("BRAZE_WORKER", "/no/such/worker", 1);
  const Machine::Run warm = machine.run();
  EXPECT_TRUE(fails_with([&] { machine.run({}, 999); }, {"BRAZE_WORKER", "/no/such/worker"}));
  unsetenv("BRAZE_WORKER");
  EXPECT_EQ(warm.candidates_measured + warm.kernels_compiled, 0);
  EXPECT_EQ(warm.rival("quick").microseconds, cold.rival("quick").microseconds);
}

TEST_P(Racing, BadCandidatesAreDroppedAndReportedAndTheRestGoOn) {
  plants = {{"wrong", "y[i] = i == n - 1 ? 5 : -x[i];"},
            {"crashes", "*(volatile float*)8 = 0;"},
            {"slow", kSlow},
            {"lazy", "if (i != 7) y[i] = -x[i];"},
            {"overruns", "y[i] = -x[i]; y[n] = 0;"},
            {"spoils", "y[i] = x[i] = 3;"},
            {"quick", kRight},
            {"broken", "not even C++"}};
  for (const bool is_cold : {true, false}) {
    const Machine::Run run = machine.run();
    EXPECT_EQ(run.winner(), "quick");
    EXPECT_EQ(run.rival("slow").outcome, kMeasured);
    EXPECT_TRUE(has(run.rival("wrong").note, "1 of 1000 elements differ from the reference's: number 999 is 5"));
    EXPECT_TRUE(has(run.rival("crashes").note, GetParam() ? "faulted (CUDA" : "crashed (Segmentation fault)"));
    EXPECT_TRUE(has(run.rival("lazy").note, "number 7 is"));
    EXPECT_TRUE(has(run.rival("overruns").note, "writes past the end"));
    EXPECT_EQ(run.rival("spoils").outcome, kDropped);
    EXPECT_TRUE(has(run.rival("broken").note, "failed to build (error"));
    EXPECT_TRUE(has(run.notes, "dropped 'wrong' [planted] for 'negate' at n=1000: it is wrong"));
    EXPECT_EQ(std::ranges::count(run.notes, '\n'), 6);
    EXPECT_EQ(run.candidates_measured + run.kernels_compiled > 0, is_cold);
  }
}

TEST_P(Racing, OneThatHangsIsStopped) {
  plants = {{"hangs", "while (((volatile float*)x)[0] < 9) {}"}, {"quick", kRight}};
  machine.options.patience = std::chrono::seconds(2);
  const Machine::Run run = machine.run();
  EXPECT_EQ(run.winner(), "quick");
  EXPECT_EQ(run.rival("quick").outcome, kMeasured);
  EXPECT_TRUE(has(run.rival("hangs").note, "hung"));
}

TEST_P(Racing, LargeOutputsAreCheckedToTheirEnd) {
  plants = {{"wrong", "y[i] = i == n - 2 ? 5 : -x[i];"}, {"rounded", "y[i] = -x[i] * 1.000001f;"}};
  const Machine::Run run = machine.run({}, 5'000'001);
  EXPECT_EQ(run.rival("rounded").outcome, kMeasured);
  EXPECT_TRUE(has(run.rival("wrong").note, "1 of 5000001 elements differ from the reference's: number 4999999 is 5"));
}

TEST_P(Racing, AShapeThatDoesNotFitGetsEstimates) {
  plants = {{"slow", kSlow, 5}, {"quick", kRight, 10}};
  const Machine::Run run = machine.run({}, int64_t{1} << 42);
  EXPECT_EQ(run.winner(), "slow");
  EXPECT_TRUE(has(run.notes, "chosen by estimate"));
  EXPECT_TRUE(has(run.choices[0].reason, "out of memory"));
}

TEST(Tuner, AShapeThatTheModelRefusesGetsEstimates) {
  plants = {{"slow", kSlow, 5}, {"quick", kRight, 10}};
  const Region region = pointwise_region();
  const std::vector<Problem> problems{{&region, {{"n", 5}}, "n must be even"}, {&region, {{"n", 600}}}};
  Machine machine;
  const Machine::Run run = machine.run(problems);
  EXPECT_EQ(run.choices[0].reason, "the lowest estimate of 2; not measured, since n must be even");
  EXPECT_EQ(run.choices[1].winner.name, "quick");
  EXPECT_EQ(run.notes, "in 1 of 2 cases kernels are chosen by estimate, since n must be even\n");
  machine.options.require_tuned = true;
  EXPECT_TRUE(fails_with([&] { machine.run(problems); }, {"--require-tuned", "n must be even"}));
}

TEST(Tuner, OneCandidateIsNotMeasured) {
  plants = {{"quick", kRight}};
  const Machine::Run run = Machine().run();
  EXPECT_EQ(run.choices[0].reason, "the only candidate");
  EXPECT_EQ(run.candidates_measured, 0);
  EXPECT_EQ(run.kernels_compiled, 1);
}

TEST(Tuner, TheSameWorkIsMeasuredOnce) {
  plants = {{"slow", kSlow}, {"quick", kRight}};
  const Region region = pointwise_region();
  const Machine::Run run = Machine().run(std::vector<Problem>(3, {&region, {{"n", 1000}}}));
  EXPECT_EQ(run.candidates_measured, 2);
  EXPECT_EQ(run.choices[2].winner.name, "quick");
}

TEST(Tuner, OnlyANewcomerIsMeasured) {
  plants = {{"slow", kSlow}, {"slower", std::string(kSlow) + kSlow}};
  Machine machine;
  const double before = machine.run().rival("slow").microseconds;
  plants.push_back({"quick", kRight});
  const Machine::Run run = machine.run();
  EXPECT_EQ(run.candidates_measured, 1);
  EXPECT_EQ(run.winner(), "quick");
  EXPECT_EQ(run.rival("slow").microseconds, before);
}

TEST(Tuner, ReservesAndThenTheCompleteBackendStepIn) {
  Machine machine;
  plants = {{"wrong", kWrong, 1}, {"hopeless", kRight, 1000}};
  EXPECT_EQ(machine.run().rival("hopeless").outcome, kMeasured);
  plants = {{"wrong", kWrong}, {"broken", "not even C++"}};
  EXPECT_EQ(machine.run().choices[0].winner.backend, "cpu");
}

TEST(Tuner, ByEstimateOneThatFailsToBuildGivesWayAndSlowBuildsMustBeAskedFor) {
  plants = {{"broken", "not even C++", 2}, {"quick", kRight, 3}};
  slow_plants = {{"costly", kSlow, 1}};
  Machine machine;
  machine.options = {.backends = {&kPlanted, &kSlowPlanted}};
  const Machine::Run run = machine.run();
  EXPECT_EQ(run.winner(), "quick");
  EXPECT_TRUE(has(run.notes, "dropped 'broken'"));
  machine.options.backends_were_named = true;
  EXPECT_EQ(machine.run().winner(), "costly");
}

TEST(Contest, NearTiesGoToTheLowerEstimate) {
  plants = {{"second", kRight, 2}, {"first", kRight, 1}};
  const Region region = pointwise_region();
  const Problem problem{&region, {{"n", 8}}};
  const TuneOptions options{.backends = {&kPlanted}};
  Contest contest(problem, target_named("cpu"), options);
  contest.entrants[0].verdict = Verdict{100};
  contest.entrants[1].verdict = Verdict{99.5};
  EXPECT_EQ(contest.choice("X").winner.name, "first");
  EXPECT_EQ(contest.choice("X").reason, "tied with the fastest of 2 measured on the X");
  contest.entrants[1].verdict = Verdict{97};
  EXPECT_EQ(contest.choice("X").winner.name, "second");
}

TEST(Contest, TheWinnerKeepsTheAlgorithmThatWasTimed) {
  const TensorType square{DType::kF16, {64, 64}};
  const Region region{
      .kind = MatMul{{0, 0, 64, 1}, {1, 0, 64, 1}, 64, DType::kF16},
      .domain = {1, 64, 64},
      .buffers = {{square}, {square}, {square, true}},
      .body = {{Accumulated{}}, {Store{2, Dim::index(1, 64) * 64 + Dim::index(2, 64)}, DType::kF16, {0}}}};
  const Problem problem{&region};
  const TuneOptions options{.backends = {&*std::ranges::find(all_backends(), "cublaslt", &Backend::name)}};
  Contest contest(problem, target_named("sm_90"), options);
  const auto algorithm = [&] { return std::get<GemmCall>(contest.choice("X").winner.launches[0].call).algorithm; };
  ASSERT_GT(contest.entrants.size(), 2U);
  EXPECT_EQ(algorithm().rank, 0);
  contest.entrants[2].verdict = Verdict{5, {{.words = {1, 2, 3}, .library_version = 130000}}};
  EXPECT_EQ(algorithm().words, std::vector<int64_t>({1, 2, 3}));
  EXPECT_EQ(algorithm().library_version, 130000);
}

TEST(Shortlist, SpreadsItsSlowBuildsOverTheRegions) {
  const TuneOptions options{.backends = {&kSlowPlanted}};
  const Region region = pointwise_region();
  const Problem problem{&region, {{"n", 8}}};
  // Three regions in two buckets each, with 20 sources for a region.
  std::vector<Contest> contests;
  for (int i = 0; i < 6; ++i) {
    slow_plants.clear();
    for (int tile = 0; tile < 20; ++tile) slow_plants.push_back({"", fmt::format("{} {}", i / 2, tile), 10.0 + tile});
    contests.emplace_back(problem, target_named("cpu"), options);
  }
  std::vector<Contest*> all;
  for (Contest& contest : contests) all.push_back(&contest);
  for (const auto& [effort, each] : {std::pair(kFastEffort, 8), std::pair(kFullEffort, 20)}) {
    shortlist(all, effort);
    for (const Contest& contest : contests) {
      for (int tile = 0; tile < 20; ++tile) EXPECT_EQ(contest.entrants[tile].is_shortlisted, tile < each);
    }
  }
}

}  // namespace
}  // namespace braze
