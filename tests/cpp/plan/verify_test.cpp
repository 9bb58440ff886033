#include "braze/plan/verify.h"

#include <gtest/gtest.h>

namespace braze {
namespace {

enum : uint8_t { kX, kWeight, kLeft, kRight, kProduct, kWorkspace, kY };

testing::AssertionResult says(const std::optional<std::string>& hazard, std::string_view part) {
  if (hazard && hazard->find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << hazard.value_or("no hazard was found");
}

// A horizontal fusion of two members, a GEMM of their results, and an overlapping kernel that loads a weight early.
class Verify : public testing::Test {
 protected:
  Verify() {
    const SymbolInfo n{"n", {1, 1000}};
    const TensorType type{DType::kF32, {n.dim(), 64}};
    const Buffer arena{.type = type};
    const KernelCall fused{.blocks = n.dim() + 1, .members = {{n.dim(), {kX}, {kLeft}}, {1, {kX, kWeight}, {kRight}}}};
    const GemmCall gemm{.left = {{kLeft}}, .right = {{kRight}}, .result = {{kProduct}}, .workspace = kWorkspace};
    const KernelCall norm{.blocks = 1, .uses_pdl = true, .early_reads = {kWeight}};
    const Bucket bucket{
        .typical = {{"n", 16}},
        .buffers = {{Buffer::Space::kInput, 0, type},
                    {Buffer::Space::kWeight, 0, {DType::kF32, {64}}},
                    arena,
                    arena,
                    arena,
                    arena,
                    {Buffer::Space::kOutput, 0, type}},
        .launches = {{.name = "fused", .call = fused, .reads = {kX, kWeight}, .writes = {kLeft, kRight}},
                     {.name = "gemm", .call = gemm, .reads = {kLeft, kRight}, .writes = {kProduct, kWorkspace}},
                     {.name = "norm", .call = norm, .reads = {kProduct, kWeight}, .writes = {kY}}}};
    plan_.entry_points = {
        {.inputs = {{"x", type}}, .outputs = {{"y", type}}, .symbols = {n}, .rows = n.dim(), .buckets = {bucket}}};
  }

  Bucket& bucket() { return plan_.entry_points[0].buckets[0]; }
  Launch& launch(int i) { return bucket().launches[i]; }
  KernelCall& kernel(int i) { return std::get<KernelCall>(launch(i).call); }
  GemmCall& gemm() { return std::get<GemmCall>(launch(1).call); }
  Plan& plan() { return plan_; }
  testing::AssertionResult is_refused(std::string_view part) const { return says(find_hazard(plan_), part); }

  // With `buffer` at this offset, and all the others far apart.
  std::optional<std::string> with_offset(int buffer, int64_t offset) {
    ArenaLayout layout{{0, 0, 0, kApart, 2 * kApart, 3 * kApart, 0}, 4 * kApart};
    layout.offsets[buffer] = offset;
    return find_hazard(bucket(), bucket().typical, layout);
  }

  static constexpr int64_t kBytes = int64_t{16} * 64 * 4;
  static constexpr int64_t kApart = 4 * kBytes;

 private:
  Plan plan_{.target = "sm_90", .kernels = {{}}, .weights = {{"gain", 256}}};
};

TEST_F(Verify, PassesASoundPlan) { EXPECT_EQ(find_hazard(plan()), std::nullopt); }

TEST_F(Verify, AMemberReadsWhatAnotherWrites) {
  kernel(0).members[1].reads.push_back(kLeft);
  EXPECT_TRUE(is_refused("'fused' has a member 1 that reads buffer 2 while member 0 writes it"));
}

TEST_F(Verify, TwoMembersWriteOneBuffer) {
  kernel(0).members[1].writes.push_back(kLeft);
  EXPECT_TRUE(is_refused("has members 0 and 1 that both write buffer 2"));
}

TEST_F(Verify, AMemberReadsWhatTheLaunchDoesNotList) {
  kernel(0).members[0].reads.push_back(kProduct);
  EXPECT_TRUE(is_refused("reads buffer 4 without saying so"));
}

TEST_F(Verify, AMemberWritesWhatTheLaunchDoesNotList) {
  kernel(0).members[0].writes.push_back(kProduct);
  EXPECT_TRUE(is_refused("writes buffer 4 without saying so"));
}

TEST_F(Verify, AMemberIsMissing) {
  kernel(0).members.pop_back();
  EXPECT_TRUE(is_refused("has no member that writes buffer 3"));
}

TEST_F(Verify, TheGridDoesNotFitTheMembers) {
  kernel(0).blocks = kernel(0).blocks - 1;
  EXPECT_TRUE(is_refused("has n blocks, but its members take n + 1"));
}

TEST_F(Verify, ALaunchReadsWhatItWrites) {
  launch(2).writes.push_back(kProduct);
  EXPECT_TRUE(is_refused("'norm' both reads and writes buffer 4"));
}

TEST_F(Verify, AGemmOverwritesItsOperand) {
  gemm().result.data.buffer = kLeft;
  EXPECT_TRUE(is_refused("'gemm' writes buffer 2 without saying so"));
}

TEST_F(Verify, AGemmReadsItsResult) {
  gemm().residual = gemm().result;
  EXPECT_TRUE(is_refused("'gemm' reads buffer 4 without saying so"));
}

TEST_F(Verify, AGemmHasItsResultInItsWorkspace) {
  gemm().workspace = kProduct;
  EXPECT_TRUE(is_refused("has its result in its workspace"));
}

TEST_F(Verify, ALaunchWritesAnInput) {
  launch(2).writes.push_back(kX);
  EXPECT_TRUE(is_refused("writes the read-only buffer 0"));
}

TEST_F(Verify, LaunchesAreOutOfOrder) {
  std::swap(launch(0), launch(1));
  EXPECT_TRUE(is_refused("'gemm' reads buffer 2, which nothing has written"));
}

TEST_F(Verify, AnOutputIsNeverWritten) {
  bucket().launches.pop_back();
  EXPECT_TRUE(is_refused("nothing writes the output 'y'"));
}

TEST_F(Verify, TwoBuffersAreOneOutput) {
  bucket().buffers[kProduct].space = Buffer::Space::kOutput;
  EXPECT_TRUE(is_refused("buffers 4 and 6 are the same output"));
}

TEST_F(Verify, AnActivationIsReadBeforeTheWait) {
  kernel(2).early_reads.push_back(kProduct);
  EXPECT_TRUE(is_refused("'norm' reads buffer 4, which is no weight, before it waits"));
  kernel(2).uses_pdl = false;
  EXPECT_EQ(find_hazard(plan()), std::nullopt);
}

TEST_F(Verify, ALaunchThatSignalsLateSettlesWhatItDoesNotWrite) {
  launch(1).call = KernelCall{.blocks = 1, .uses_pdl = true};
  launch(2).reads.push_back(kLeft);
  kernel(2).early_reads.push_back(kLeft);
  EXPECT_TRUE(is_refused("'norm' reads buffer 2, which is no weight, before it waits"));
  kernel(1).signals_late = true;
  EXPECT_EQ(find_hazard(plan()), std::nullopt);
  kernel(2).early_reads.push_back(kProduct);
  EXPECT_TRUE(is_refused("'norm' reads buffer 4, which is no weight, before it waits"));
}

TEST_F(Verify, ALaunchOverlapsWhereKernelsCannotWait) {
  plan().target = "sm_80";
  EXPECT_TRUE(is_refused("can't wait for it on sm_80"));
}

TEST_F(Verify, EveryBucketIsChecked) {
  std::vector<Bucket>& buckets = plan().entry_points[0].buckets;
  buckets.push_back(bucket());
  buckets[0].max_rows = 16;
  buckets[1].launches.erase(buckets[1].launches.begin());
  EXPECT_TRUE(is_refused("which nothing has written"));
}

TEST_F(Verify, BuffersMayTouchInTheArena) { EXPECT_EQ(with_offset(kRight, kBytes), std::nullopt); }

TEST_F(Verify, TwoResultsShareArenaBytes) {
  EXPECT_TRUE(
      says(with_offset(kRight, kBytes - kArenaAlignment), "'fused' needs buffer 2, whose bytes in the arena buffer 3"));
}

TEST_F(Verify, AResultSharesArenaBytesWithAnOperand) {
  EXPECT_TRUE(says(with_offset(kWorkspace, kApart - kArenaAlignment),
                   "'gemm' needs buffer 3, whose bytes in the arena buffer 5"));
}

TEST_F(Verify, ArenaBytesAreReusedOnlyAfterTheirLastReader) {
  launch(1) = {.name = "middle", .reads = {kRight}, .writes = {kProduct}};
  EXPECT_EQ(with_offset(kProduct, 0), std::nullopt);
  launch(2).reads.push_back(kLeft);
  EXPECT_TRUE(says(with_offset(kProduct, 0), "'norm' needs buffer 2, whose bytes in the arena buffer 4"));
}

TEST_F(Verify, ABufferIsMisplacedInTheArena) {
  EXPECT_TRUE(says(with_offset(kProduct, 4 * kApart - kArenaAlignment), "buffer 4 lies outside the arena"));
  EXPECT_TRUE(says(with_offset(kProduct, 2 * kApart + 16), "buffer 4 is misaligned"));
}

TEST_F(Verify, ALayoutHoldsOnlyForItsShape) {
  const ArenaLayout layout = plan_arena(bucket(), {{"n", 16}});
  EXPECT_EQ(find_hazard(bucket(), {{"n", 16}}, layout), std::nullopt);
  EXPECT_NE(find_hazard(bucket(), {{"n", 17}}, layout), std::nullopt);
}

}  // namespace
}  // namespace braze
