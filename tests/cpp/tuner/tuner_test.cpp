#include <cstdlib>

#include "braze/runtime/gpu.h"
#include "braze/tuner/candidate_set.h"
#include "braze/tuner/measuring_turn.h"
#include "braze/tuner/shortlist.h"
#include "support/fails_with.h"
#include "support/skip_gpu_test.h"
#include "tuner/planted.h"

namespace braze {
namespace {

using enum CandidateSummary::Outcome;

// On the CPU, and on the GPU if there is one.
class Measuring : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (!GetParam()) return;
    std::string why_not;
    const std::optional<GpuInfo> gpu = find_gpu(0, why_not);
    if (!gpu || best_target_for(gpu->compute_capability) == nullptr) SKIP_GPU_TEST("needs an NVIDIA GPU: " + why_not);
    machine.target = best_target_for(gpu->compute_capability);
    machine.options.device.processor = {gpu->name, std::string(machine.target->name)};
  }

  Machine machine;
};
INSTANTIATE_TEST_SUITE_P(On, Measuring, testing::Bool(),
                         [](const auto& is_gpu) { return is_gpu.param ? "gpu" : "cpu"; });

TEST_P(Measuring, MeasurementOverrulesEstimatesAndIsNotRepeated) {
  plants = {{"slow", kSlow, 5}, {"quick", kRight, 10}, {"hopeless", "not even C++", 1000}};
  const Machine::Run cold = machine.run();
  EXPECT_EQ(cold.winner(), "quick");
  EXPECT_TRUE(has(cold.choices[0].reason, "the fastest of 2 measured"));
  EXPECT_EQ(cold.candidate("slow").outcome, kMeasured);
  EXPECT_EQ(cold.candidate("hopeless").outcome, kEstimated);
  EXPECT_EQ(cold.candidates_measured, 2);
  EXPECT_EQ(cold.kernels_compiled, 3);  // with the reference
  EXPECT_EQ(cold.notes, "");

  setenv("BRAZE_WORKER", "/no/such/worker", 1);
  const Machine::Run warm = machine.run();
  EXPECT_TRUE(fails_with([&] { machine.run({}, 999); }, {"BRAZE_WORKER", "/no/such/worker"}));
  unsetenv("BRAZE_WORKER");
  EXPECT_EQ(warm.candidates_measured + warm.kernels_compiled, 0);
  EXPECT_EQ(warm.candidate("quick").microseconds, cold.candidate("quick").microseconds);
}

TEST_P(Measuring, BadCandidatesAreDroppedAndReportedAndTheRestGoOn) {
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
    EXPECT_EQ(run.candidate("slow").outcome, kMeasured);
    EXPECT_TRUE(has(run.candidate("wrong").note, "1 of 1000 elements differ from the reference's: number 999 is 5"));
    EXPECT_TRUE(has(run.candidate("crashes").note, GetParam() ? "faulted (CUDA" : "crashed (Segmentation fault)"));
    EXPECT_TRUE(has(run.candidate("lazy").note, "number 7 is"));
    EXPECT_TRUE(has(run.candidate("overruns").note, "writes past the end"));
    EXPECT_EQ(run.candidate("spoils").outcome, kDropped);
    EXPECT_TRUE(has(run.candidate("broken").note, "failed to build (error"));
    EXPECT_TRUE(has(run.notes, "dropped 'wrong' [planted] for 'negate' at n=1000: it is wrong"));
    EXPECT_EQ(std::ranges::count(run.notes, '\n'), 6);
    EXPECT_EQ(run.candidates_measured + run.kernels_compiled > 0, is_cold);
  }
}

TEST_P(Measuring, OneThatHangsIsStopped) {
  plants = {{"hangs", "while (((volatile float*)x)[0] < 9) {}"}, {"quick", kRight}};
  machine.options.patience = std::chrono::seconds(2);
  const Machine::Run run = machine.run();
  EXPECT_EQ(run.winner(), "quick");
  EXPECT_EQ(run.candidate("quick").outcome, kMeasured);
  EXPECT_TRUE(has(run.candidate("hangs").note, "hung"));
}

TEST_P(Measuring, LargeOutputsAreCheckedToTheirEnd) {
  plants = {{"wrong", "y[i] = i == n - 2 ? 5 : -x[i];"}, {"rounded", "y[i] = -x[i] * 1.000001f;"}};
  const Machine::Run run = machine.run({}, 5'000'001);
  EXPECT_EQ(run.candidate("rounded").outcome, kMeasured);
  EXPECT_TRUE(
      has(run.candidate("wrong").note, "1 of 5000001 elements differ from the reference's: number 4999999 is 5"));
}

TEST_P(Measuring, ADimensionNamedLikeATypeLoosensNoTolerance) {
  plants = {{"rough", "y[i] = -x[i] * 1.02f;"}, {"right", kRight}};
  EXPECT_EQ(machine.run({.symbol = "n bf16"}).candidate("rough").outcome, kDropped);
}

TEST_P(Measuring, AShapeThatDoesNotFitGetsEstimates) {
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
  const double before = machine.run().candidate("slow").microseconds;
  plants.push_back({"quick", kRight});
  const Machine::Run run = machine.run();
  EXPECT_EQ(run.candidates_measured, 1);
  EXPECT_EQ(run.winner(), "quick");
  EXPECT_EQ(run.candidate("slow").microseconds, before);
}

TEST(Tuner, ReservesAndThenTheCompleteBackendStepIn) {
  Machine machine;
  plants = {{"wrong", kWrong, 1}, {"hopeless", kRight, 1000}};
  EXPECT_EQ(machine.run().candidate("hopeless").outcome, kMeasured);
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

TEST(CandidateSet, NearTiesGoToTheLowerEstimate) {
  plants = {{"second", kRight, 2}, {"first", kRight, 1}};
  const Region region = pointwise_region();
  const Problem problem{&region, {{"n", 8}}};
  const TuneOptions options{.backends = {&kPlanted}};
  CandidateSet set(problem, target_named("cpu"), options);
  set.candidates[0].measurement = Measurement{100};
  set.candidates[1].measurement = Measurement{99.5};
  EXPECT_EQ(set.choice("X").winner.name, "first");
  EXPECT_EQ(set.choice("X").reason, "tied with the fastest of 2 measured on the X");
  set.candidates[1].measurement = Measurement{97};
  EXPECT_EQ(set.choice("X").winner.name, "second");
}

Region square_matmul() {
  const TensorType square{DType::kF16, {64, 64}};
  return {.kind = MatMul{{0, 0, 64, 1}, {1, 0, 64, 1}, 64, DType::kF16},
          .domain = {1, 64, 64},
          .buffers = {{square}, {square}, {square, true}},
          .body = {{Accumulated{}}, {Store{2, Dim::index(1, 64) * 64 + Dim::index(2, 64)}, DType::kF16, {0}}}};
}

TEST(Target, FeaturesAndNotVersionsDecideTheCandidates) {
  Region region = square_matmul();
  region.matmul().right = {1, 0, 1, 64};
  const auto names_on = [&](const Target& target) {
    return join(propose_native(region, {target, {}}), ", ", [](const Candidate& candidate) { return candidate.name; });
  };
  Target target = target_named("sm_90");
  const std::string with_features = names_on(target);
  EXPECT_TRUE(has(with_features, "wgmma"));
  target.compute_capability = 70;
  EXPECT_EQ(names_on(target), with_features);
  target.compute_capability = 90;
  target.has_wgmma = false;
  EXPECT_FALSE(has(names_on(target), "wgmma"));
}

TEST(CandidateSet, TheWinnerKeepsTheAlgorithmThatWasTimed) {
  const Region region = square_matmul();
  const Problem problem{&region};
  const TuneOptions options{.backends = {&*std::ranges::find(all_backends(), "cublaslt", &Backend::name)}};
  CandidateSet set(problem, target_named("sm_90"), options);
  const auto algorithm = [&] { return std::get<GemmCall>(set.choice("X").winner.launches[0].call).algorithm; };
  ASSERT_GT(set.candidates.size(), 2U);
  EXPECT_EQ(algorithm().rank, 0);
  set.candidates[2].measurement = Measurement{5, {{.words = {1, 2, 3}, .library_version = 130000}}};
  EXPECT_EQ(algorithm().words, std::vector<int64_t>({1, 2, 3}));
  EXPECT_EQ(algorithm().library_version, 130000);
}

TEST(Shortlist, SpreadsItsSlowBuildsOverTheRegions) {
  const TuneOptions options{.backends = {&kSlowPlanted}};
  const Region region = pointwise_region();
  const Problem problem{&region, {{"n", 8}}};
  // Three regions in two buckets each, with 20 sources for a region.
  std::vector<CandidateSet> sets;
  for (int i = 0; i < 6; ++i) {
    slow_plants.clear();
    for (int tile = 0; tile < 20; ++tile) slow_plants.push_back({"", fmt::format("{} {}", i / 2, tile), 10.0 + tile});
    sets.emplace_back(problem, target_named("cpu"), options);
  }
  std::vector<CandidateSet*> all;
  for (CandidateSet& set : sets) all.push_back(&set);
  for (const auto& [effort, each] : {std::pair(kFastEffort, 8), std::pair(kFullEffort, 20)}) {
    shortlist(all, effort);
    for (const CandidateSet& set : sets) {
      for (int tile = 0; tile < 20; ++tile) EXPECT_EQ(set.candidates[tile].is_shortlisted, tile < each);
    }
  }
}

TEST(Tuner, MeasuresOnlyWhileItHoldsTheTuningLock) {
  Machine machine;
  const std::string path = machine.folder / "lock";
  setenv("BRAZE_TUNING_LOCK", path.c_str(), 1);
  plants = {{"right", kRight}, {"slow", kSlow}};
  std::optional<MeasuringTurn> other(std::in_place, [] {});
  int waits = 0;
  const Reporter reporter{.on_progress = [&](std::string_view stage, int64_t done, int64_t /*total*/) {
    if (stage != "measuring kernels") return;
    EXPECT_FALSE(other && done > 0);
    if (++waits == 5) other.reset();
  }};
  const Region region = pointwise_region();
  KernelBuilder builder(*machine.target, machine.resources, machine.cache, reporter);
  const std::vector<Problem> problems{{&region, {{"n", 1000}}}};
  EXPECT_EQ(tune(problems, *machine.target, machine.options, builder, machine.cache, reporter).candidates_measured, 2);
  EXPECT_FALSE(other);
  setenv("BRAZE_TUNING_LOCK", "/", 1);
  EXPECT_THROW(MeasuringTurn([] {}), Error);
  unsetenv("BRAZE_TUNING_LOCK");
}

}  // namespace
}  // namespace braze
