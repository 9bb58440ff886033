// Matmuls with packed weights, pairs and prologues, as the tuner sees them.
#include <set>

#include "braze/tuner/candidate_set.h"
#include "braze/tuner/lone_plan.h"
#include "braze/tuner/shortlist.h"
#include "tuner/planted.h"

namespace braze {
namespace {

using enum CandidateSummary::Outcome;

constexpr int64_t kColumns = 1024;
constexpr int64_t kDepth = 8192;

// y = (x w)[even] * (x w)[odd], in bf16. The buffers are x, codes, scales, y and zeros.
Region gated_region(int64_t rows, const WeightFormat& format = {4, 128, Zeros::kFractional},
                    int64_t columns = kColumns) {
  const Shape domain{1, rows, columns / 2};
  const Shape groups{kDepth / format.group, columns};
  const Shape codes{kDepth / kChunkDepth, columns / kStripChannels, chunk_words(format.bits)};
  return {.kind = MatMul{.left = {0, 0, kDepth, 1},
                         .right = {1, 0, 1, kDepth},
                         .depth = kDepth,
                         .product_type = DType::kBF16,
                         .packed = PackedWeight{format, 2, 4},
                         .products_per_point = 2},
          .domain = domain,
          .buffers = {{.type = {DType::kBF16, {rows, kDepth}}},
                      {.type = {DType::kU32, codes}, .is_weight = true},
                      {.type = {DType::kBF16, groups}, .is_weight = true},
                      {.type = {DType::kBF16, domain}, .is_written = true},
                      {.type = {format.zeros == Zeros::kWhole ? DType::kU8 : DType::kBF16, groups}, .is_weight = true}},
          .body = {{Accumulated{0}},
                   {Accumulated{1}},
                   {Apply{Function::kMul}, DType::kF32, {0, 1}},
                   {Store{3, linearize(identity_index(domain), domain)}, DType::kBF16, {2}}}};
}

// Its left operand becomes x times the sum of x's row.
Region with_prologue(Region region) {
  const Shape domain{region.domain[1], kDepth};
  const Dim at = linearize(identity_index(domain), domain);
  const auto left = static_cast<int>(region.buffers.size());
  region.buffers.push_back({.type = region.buffers[0].type, .is_written = true, .is_internal = true});
  region.matmul().left.buffer = left;
  region.matmul().prologue.push_back({.kind = Reduce{},
                                      .domain = domain,
                                      .buffers = region.buffers,
                                      .body = {{Load{0, at}, DType::kBF16},
                                               {Fold{}, DType::kF32, {0}},
                                               {Apply{Function::kMul}, DType::kF32, {0, 1}},
                                               {Store{left, at}, DType::kBF16, {2}}}});
  return region;
}

// Each plant's statement is the weight at `k` in channel `n`.
std::vector<Candidate> propose_decoders(const Region& region, const Workload& /*workload*/) {
  constexpr std::string_view kSource = R"(#include "braze/backends/cpu/kernels/platform.h"
using namespace braze;
struct Words {{ const bf16* x; const u32* codes; const bf16* scales; bf16* y; const bf16* zeros; }};
static f32 rounded(f32 value) {{ return widen(to_bf16(value)); }}
extern "C" void braze_kernel(const Words& words) {{
  const PackedMatrix<4, 128, Zeros::kFractional, bf16, bf16> w{{words.codes, words.scales, words.zeros, {0} / 16}};
  for (i64 pair = 0; pair < {0} / 2; ++pair) {{
    f32 sums[2] = {{}};
    for (i64 n = 2 * pair; n < 2 * pair + 2; ++n) {{
      for (i64 k = 0; k < {1}; ++k) sums[n % 2] += widen(words.x[k]) * ({2});
    }}
    words.y[pair] = to_bf16(sums[0] * sums[1]);
  }}
}})";
  KernelCall call{.blocks = 1};
  for (int buffer = 0; buffer < std::ssize(region.buffers); ++buffer) call.arguments.emplace_back(BufferRef{buffer});
  std::vector<Candidate> candidates;
  for (const Plant& plant : plants) {
    const KernelSource source{ToolchainKind::kHost, "planted", fmt::format(kSource, kColumns, kDepth, plant.statement)};
    candidates.push_back({.name = plant.name, .launches = {{.call = call, .source = source}}, .estimate_us = 1});
  }
  return candidates;
}
constexpr Backend kDecoders{.name = "decoders", .propose = propose_decoders};

TuneOptions gpu_options() {
  TuneOptions options;
  for (const Backend& backend : all_backends()) {
    if (backend.is_for_gpu && !backend.is_slow_to_build) options.backends.push_back(&backend);
  }
  return options;
}

TEST(Quantized, RoundedWeightsPassTheCheckAndMisreadOnesFail) {
  plants = {{"rounded", "rounded(rounded(w.code(k, n) - w.zero(k / 128, n)) * w.scale(k / 128, n))"},
            {"nibble", "w.value(k % 64 == 5 ? k - 1 : k, n)"},
            {"group", "(w.code(k, n) - w.zero(k / 128, n)) * w.scale(k / 128 == 63 ? 62 : k / 128, n)"}};
  const Region region = gated_region(1);
  Machine machine;
  machine.options.backends = {&kDecoders};
  const Machine::Run run = machine.run(std::vector<Problem>{{&region}});
  EXPECT_EQ(run.candidate("rounded").outcome, kMeasured) << run.notes;
  EXPECT_TRUE(has(run.candidate("nibble").note, "is wrong"));
  EXPECT_TRUE(has(run.candidate("group").note, "is wrong"));
}

TEST(Quantized, FormatsPairsAndProloguesAreDifferentWork) {
  Region unpaired = gated_region(1);
  unpaired.matmul().products_per_point = 1;
  unpaired.body[1] = unpaired.body[0];
  const std::vector regions{gated_region(1),
                            gated_region(1, {8, 128, Zeros::kFractional}),
                            gated_region(1, {4, 64, Zeros::kFractional}),
                            gated_region(1, {4, 128, Zeros::kWhole}),
                            with_prologue(gated_region(1)),
                            unpaired};
  const TuneOptions options = gpu_options();
  std::set<std::string> references;  // which timings are keyed on
  for (const Region& region : regions) {
    const Problem problem{&region};
    const CandidateSet set(problem, target_named("sm_90"), options);
    references.insert(join(sources_of(set.reference), "", [](const auto* source) { return source->text; }));
  }
  EXPECT_EQ(references.size(), regions.size());
}

TEST(Quantized, APrologueIsLaunchedFirstUnlessTheKernelTakesIt) {
  const Region plain = gated_region(1);
  const Region region = with_prologue(plain);
  const int internal = region.matmul().left.buffer;
  const SymbolValues symbols;
  const Workload workload{target_named("sm_90"), symbols};
  for (const Backend* backend : gpu_options().backends) {
    const std::vector<Candidate> alone = backend->candidates(plain, workload);
    const std::vector<Candidate> all = backend->candidates(region, workload);
    ASSERT_FALSE(alone.empty());
    ASSERT_EQ(all.size() > alone.size(), backend->takes_prologues);
    for (size_t i = 0; i < all.size(); ++i) {
      const PlannedLaunch& first = all[i].launches.front();
      EXPECT_EQ(all[i].launches.size(), i < alone.size() ? alone[i].launches.size() + 1 : 1);
      EXPECT_EQ(first.writes, std::vector{i < alone.size() ? internal : 3});
      EXPECT_EQ(std::ranges::count(first.reads, internal), 0);
      EXPECT_EQ(std::ranges::count_if(all[i].launches, &PlannedLaunch::runs_prologue), 1);
    }
  }
}

TEST(Quantized, AFastSearchTriesOnlyAFewOfAFamily) {
  const Region region = gated_region(16);
  const Problem problem{&region};
  const TuneOptions options = gpu_options();
  const auto tried_with = [&](const Effort& effort) {
    CandidateSet set(problem, target_named("sm_90"), options);
    shortlist(std::vector{&set}, effort);
    return std::ranges::count_if(set.candidates, [](const TrackedCandidate& candidate) {
      return candidate.is_shortlisted && candidate.name.starts_with("wgmma_packed");
    });
  };
  EXPECT_GE(tried_with(kFastEffort), 1);
  EXPECT_LE(tried_with(kFastEffort), kFastEffort.packed_members);
  EXPECT_GT(tried_with(kFullEffort), kFastEffort.packed_members);
}

TEST(Quantized, OnlyAFullSearchTriesTheOlderTensorCoresOfHopper) {
  const Region region = gated_region(16);
  const Problem problem{&region};
  const TuneOptions options = gpu_options();
  const auto tries_mma = [&](std::string_view target, const Effort& effort) {
    CandidateSet set(problem, target_named(target), options);
    shortlist(std::vector{&set}, effort);
    return std::ranges::any_of(set.candidates, [](const TrackedCandidate& candidate) {
      return candidate.is_shortlisted && candidate.name.starts_with("mma_packed");
    });
  };
  EXPECT_FALSE(tries_mma("sm_90", kFastEffort));
  EXPECT_TRUE(tries_mma("sm_90", kFullEffort));
  EXPECT_TRUE(tries_mma("sm_80", kFastEffort));
}

TEST(Quantized, AMatmulThatFewLayersHaveGetsTwoBuilds) {
  const Region region = gated_region(16);
  const Problem usual{.region = &region, .uses = 63};
  const Problem rare{.region = &region, .uses = 1};
  const TuneOptions options = gpu_options();
  CandidateSet of_usual(usual, target_named("sm_90"), options);
  CandidateSet of_rare(rare, target_named("sm_90"), options);
  shortlist(std::vector{&of_usual, &of_rare}, kFastEffort);
  const auto is_built = [](const TrackedCandidate& each) { return each.is_shortlisted && each.backend == "native"; };
  EXPECT_GT(std::ranges::count_if(of_usual.candidates, is_built), 2);
  EXPECT_EQ(std::ranges::count_if(of_rare.candidates, is_built), 2);
}

TEST(Quantized, OnlyMmaIsOutclassedAndOnlyByWgmma) {
  const Region region = gated_region(16);
  const Problem problem{&region};
  const TuneOptions options = gpu_options();
  for (const char* name : {"sm_80", "sm_90"}) {
    const Target& target = target_named(name);
    const CandidateSet set(problem, target, options);
    int mma_gemms = 0;
    for (const TrackedCandidate& candidate : set.candidates) {
      const bool is_mma = candidate.backend == "native" && sources_of(candidate).front()->skeleton.starts_with("mma_");
      mma_gemms += is_mma ? 1 : 0;
      EXPECT_EQ(candidate.is_outclassed, is_mma && target.has_wgmma) << name << ": " << candidate.name;
    }
    EXPECT_GT(mma_gemms, 0);
  }
}

TEST(Quantized, AProducerIsTheOnlyGemvTriedForOneRowOfALargeWeight) {
  const auto gemvs_tried = [](const char* target, int64_t rows, int64_t columns) {
    const Region region = gated_region(rows, {4, 128, Zeros::kWhole}, columns);
    const Problem problem{&region};
    const TuneOptions options = gpu_options();
    CandidateSet set(problem, target_named(target), options);
    shortlist(std::vector{&set}, kFastEffort);
    std::set<bool> have_producers;
    for (const TrackedCandidate& candidate : set.candidates) {
      if (candidate.is_shortlisted && candidate.name.starts_with("streaming_matmul"))
        have_producers.insert(candidate.name.ends_with("TMA"));
    }
    return have_producers;
  };
  EXPECT_EQ(gemvs_tried("sm_90", 1, 4096), std::set{true});
  EXPECT_TRUE(gemvs_tried("sm_90", 1, 1024).contains(false));
  EXPECT_TRUE(gemvs_tried("sm_90", 4, 4096).contains(false));
  EXPECT_EQ(gemvs_tried("sm_80", 1, 4096), std::set{false});
}

TEST(Quantized, EachFamilyIsTriedButTheReference) {
  const Region region = gated_region(16384);
  const Problem problem{&region};
  const TuneOptions options = gpu_options();
  CandidateSet set(problem, target_named("sm_90"), options);
  shortlist(std::vector{&set}, {.hopeless_ratio = 1});
  std::set<std::string> proposed;
  std::set<std::string> tried;
  for (const TrackedCandidate& candidate : set.candidates) {
    const std::string family = candidate.backend + sources_of(candidate).front()->skeleton;
    if (candidate.name == set.reference.name) {
      EXPECT_FALSE(candidate.is_shortlisted);
      continue;
    }
    proposed.insert(family);
    if (candidate.is_shortlisted) tried.insert(family);
  }
  EXPECT_GE(proposed.size(), 2);
  EXPECT_EQ(tried, proposed);
}

}  // namespace
}  // namespace braze
