// What the matmuls' estimates decide. They decide every build that is made with no GPU.
#include <gtest/gtest.h>

#include <cmath>

#include "braze/compiler/bucket_regions.h"
#include "braze/compiler/buckets.h"
#include "braze/compiler/matmul_estimates.h"
#include "braze/support/text.h"
#include "braze/tuner/candidate_set.h"
#include "estimates/stored_timings.h"

namespace braze::estimates {
namespace {

TEST(Estimates, AreCloseToTheWinnersTimings) {
  const std::vector<Timing> timings = read_timings(kStoredWinners);
  const Accuracy accuracy = accuracy_of(timings, kGemmCosts);
  EXPECT_LT(accuracy.stale * 5, std::ssize(timings)) << "measure them again";
  for (const auto& [name, family] : accuracy.families) {
    EXPECT_NEAR(family.bias, 1, 0.1) << name;
    EXPECT_LT(family.spread, 1.15) << name;
    EXPECT_NEAR(std::log(family.worst), 0, std::log(1.5)) << name << " at " << family.worst_problem;
  }
}

// What matters here is the choice. Single estimates are further off: docs/internals/tuner.md has the figures.
TEST(Estimates, ChooseNearlyTheFastestOfTheTimedCandidates) {
  const std::vector<Timing> timings = read_timings(kStoredCandidates);
  const Accuracy accuracy = accuracy_of(timings, kGemmCosts);
  EXPECT_LT(accuracy.stale * 5, std::ssize(timings)) << "measure them again";
  for (const auto& [name, family] : accuracy.families) {
    if (family.count < 5) continue;
    EXPECT_NEAR(family.bias, 1, 0.1) << name;
  }
  EXPECT_GT(accuracy.regrets.size(), 90);
  for (const auto& [choice, regret] : accuracy.regrets) EXPECT_LT(regret, 1.25) << choice;
}

TEST(Estimates, RegretIsTheTimeOfTheLowestEstimateOverTheFastest) {
  const Timing library{"a GPU",    "sm_90",      {"f16", "dense", 4096, 4096, "none"}, 4096, 4096, 300,
                       "cublaslt", "gemm to f16"};
  Timing plain = library;
  plain.backend = "native";
  plain.candidate = "plain_matmul";
  plain.microseconds = 100;
  Timing gone = plain;
  gone.candidate = "a kernel of the past";
  const Accuracy accuracy = accuracy_of({library, plain, gone}, kGemmCosts);
  EXPECT_EQ(accuracy.stale, 1);
  ASSERT_EQ(accuracy.regrets.size(), 1);
  EXPECT_EQ(accuracy.regrets.begin()->second, 3);
}

TEST(Estimates, NeverChooseThePlainKernel) {
  std::vector<Linear> linears;
  for (const char* type : {"f32", "f16"}) {
    for (const char* weights : {"dense", "int4"}) {
      for (const auto& [channels, depth] : {std::pair(6, 3), {1001, 1002}, {4096, 1027}, {520, 4096}}) {
        linears.push_back({type, weights, channels, depth, channels % 2 == 0 && depth > 1024 ? "gate" : "gelu"});
      }
    }
  }
  const FusedGraph fused = regions_of(linears);
  for (const Target& target : all_targets()) {
    if (!target.is_gpu()) continue;
    const MatmulEstimates estimates(fused, target);
    for (const int64_t rows : {1, 40, 3000}) {
      for (const auto& [backend, name] : estimates.choose({{"rows", rows}}).winners) {
        EXPECT_FALSE(name.starts_with("plain")) << target.name << " at " << rows << " rows";
      }
    }
  }
}

TEST(Estimates, OnHopperF32AndOddSizesGoToTheTensorCores) {
  const FusedGraph fused = regions_of(std::vector<Linear>{{"f32", "dense", 3072, 768, "gelu"},
                                                          {"f32", "int4", 1001, 1002, "bias"},
                                                          {"f16", "dense", 1001, 4001, "residual"},
                                                          {"bf16", "int4", 4096, 1027, "gate"}});
  const auto winners = MatmulEstimates(fused, target_named("sm_90")).choose({{"rows", 8192}}).winners;
  for (size_t i = 0; i < winners.size(); ++i) {
    EXPECT_TRUE(winners[i].second.starts_with("wgmma_")) << winners[i].second;
    EXPECT_EQ(winners[i].second.ends_with("staged operands"), i > 0) << winners[i].second;
  }
}

std::vector<Bucket> buckets_of(const FusedGraph& fused, const Target& target) {
  const EntryPoint entry{.symbols = {{"rows"}}, .rows = bucket_key(fused)};
  return make_buckets(entry, target, {}, refined_limits(entry, fused, target, row_limits("main", fused)));
}

std::vector<Linear> repeated(const std::vector<Linear>& layer, int count) {
  std::vector<Linear> all;
  for (int i = 0; i < count; ++i) all.insert(all.end(), layer.begin(), layer.end());
  return all;
}

// `rest_us` is for the layers' other launches.
void expect_no_steps(const std::vector<Linear>& linears, double rest_us, double rest_us_per_row) {
  const FusedGraph fused = regions_of(linears);
  const Target& target = target_named("sm_90");
  const MatmulEstimates estimates(fused, target);
  const std::vector<Bucket> buckets = buckets_of(fused, target);
  EXPECT_LE(buckets.size(), 32);
  std::vector<MatmulEstimates::Choices> choices;
  std::vector<int64_t> starts{20, 100, 350, 900, 1400, 2100, 2700, 3400};
  for (const Bucket& bucket : buckets) {
    choices.push_back(estimates.choose(bucket.typical));
    if (bucket.max_rows >= 16 && bucket.max_rows <= 4096) starts.push_back(*bucket.max_rows);
  }
  const auto time_at = [&](int64_t rows) {
    const auto holds = [&](const Bucket& bucket) { return rows <= bucket.max_rows.value_or(rows); };
    const auto& own = choices[std::ranges::find_if(buckets, holds) - buckets.begin()];
    return estimates.microseconds_of(own, {{"rows", rows}}) + rest_us + rest_us_per_row * static_cast<double>(rows);
  };
  for (const int64_t rows : starts) EXPECT_LT(time_at(rows * 11 / 10) / time_at(rows), 1.25) << rows << " rows";
}

// Attention and two norms take 5.9 us at 128 rows and 26.7 at 3,072: docs/internals/benchmarks.md.
constexpr double kRestUs = 5;
constexpr double kRestUsPerRow = 0.007;
constexpr int kBertLayers = 24;

std::vector<Linear> bert_large() {
  const std::vector<Linear> layer{{"f16", "dense", 3072, 1024, "bias"},
                                  {"f16", "dense", 1024, 1024, "residual"},
                                  {"f16", "dense", 4096, 1024, "gelu"},
                                  {"f16", "dense", 1024, 4096, "residual"}};
  return repeated(layer, kBertLayers);
}

TEST(Estimates, AddUpToBertLargesTimesInThePerformancePage) {
  const FusedGraph fused = regions_of(bert_large());
  const Target card = target_of("NVIDIA H200", "sm_90");
  const MatmulEstimates estimates(fused, card);
  for (const auto& [rows, measured] :
       {std::pair(64, 471), {128, 564}, {256, 722}, {1024, 1333}, {3072, 3436}, {12288, 13695}}) {
    const double rest_us = kBertLayers * (kRestUs + kRestUsPerRow * rows);
    EXPECT_NEAR((estimates.choose({{"rows", rows}}).microseconds + rest_us) / measured, 1, 0.1) << rows << " rows";
  }
}

TEST(Buckets, LeaveBertLargeNoSteps) {
  expect_no_steps(bert_large(), kBertLayers * kRestUs, kBertLayers * kRestUsPerRow);
}

TEST(Buckets, LeaveAnInt4LlamaLayerNoSteps) {
  expect_no_steps({{"f16", "int4", 12288, 4096, "none"},
                   {"f16", "int4", 4096, 4096, "residual"},
                   {"f16", "int4", 22016, 4096, "gate"},
                   {"f16", "int4", 4096, 11008, "residual"}},
                  kRestUs, kRestUsPerRow);
}

// On an H200, two tiles of 160 rows were as fast at 256 rows as one tile, and took a third longer at 162.
TEST(Buckets, OfPackedWeightsGetTheKernelThatSuitsAllTheirRows) {
  const FusedGraph fused = regions_of(std::vector<Linear>{{"f16", "int4", 27648, 5120, "none"}});
  const Target& target = target_named("sm_90");
  const TuneOptions options{.backends = {&all_backends().front()}, .effort = kFastEffort};
  const auto choice_with = [&](const std::vector<SymbolValues>& preferred) {
    EntryPoint entry{.symbols = {{"rows"}}, .rows = bucket_key(fused)};
    entry.buckets = make_buckets(entry, target, preferred, std::vector<int64_t>{128, 256});
    std::vector<BucketRegions> buckets(entry.buckets.size(), {fused});
    const std::vector<Problem> problems = pose_problems(entry, preferred, buckets);
    CandidateSet set(problems.at(1), target, options);
    for (TrackedCandidate& candidate : set.candidates) {
      if (candidate.name.ends_with(" 256x128")) candidate.measurement = Measurement{104};
      if (candidate.name.ends_with(" 160x192")) candidate.measurement = Measurement{100};
    }
    return set.choice("X");
  };
  EXPECT_EQ(choice_with({}).winner.name, "wgmma_packed_matmul 256x128");
  EXPECT_TRUE(choice_with({}).reason.ends_with("other sizes are counted by estimate"));
  EXPECT_EQ(choice_with({{{"rows", 256}}}).winner.name, "wgmma_packed_matmul 160x192");
}

TEST(Estimates, ScaleEveryPackedCandidateToABucketOfFewerRows) {
  const FusedGraph fused = regions_of(std::vector<Linear>{{"f16", "int4", 4096, 4104, "residual"},
                                                          {"bf16", "int4", 28672, 1027, "gate"},
                                                          {"f32", "int4", 1001, 1002, "gelu"}});
  TuneOptions options{.effort = kFastEffort};
  for (const Backend& backend : all_backends()) {
    if (backend.is_for_gpu) options.backends.push_back(&backend);
  }
  // A slice may leave a matmul with no rows.
  const std::vector<SymbolValues> lesser{{{"rows", 0}}, {{"rows", 1}}, {{"rows", 100}}, {{"rows", 700}}};
  for (const char* target : {"sm_80", "sm_90"}) {
    for (const BoundRegion& bound : fused.regions) {
      const Problem problem{&bound.region, {{"rows", 1024}}, "", 1, lesser};
      for (const TrackedCandidate& candidate : CandidateSet(problem, target_named(target), options).candidates) {
        EXPECT_GT(candidate.bucket_scale, 0.05) << candidate.name;
        EXPECT_TRUE(candidate.is_plain || candidate.bucket_scale < 1) << candidate.name;
      }
    }
  }
}

TEST(Buckets, OfASmallModelAreOnlyTheFixedOnes) {
  const FusedGraph fused =
      regions_of(repeated({{"f16", "dense", 256, 64, "gelu"}, {"f32", "dense", 64, 256, "residual"}}, 2));
  EXPECT_EQ(buckets_of(fused, target_named("sm_90")).size(), row_limits("main", fused).size() + 1);
}

}  // namespace
}  // namespace braze::estimates
