#include "braze/plan/artifact.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "braze/plan/inspect.h"
#include "braze/plan/serialize.h"
#include "braze/plan/validate.h"
#include "braze/support/checksum.h"
#include "support/fails_with.h"

namespace braze {
namespace {

using Space = Buffer::Space;

Dim rows() { return Dim::symbol("rows", {1, 512}); }
Dim awkward() { return max(floor_div(rows() * rows() + 3, 4), mod(rows(), 7) * 90) - 2 * min(rows(), 9); }

// Has every kind of call, argument and expression.
Plan sample_plan() {
  const TensorType type{DType::kF16, {rows(), 8}};
  const TensorMap map{{0, 0}, DType::kF16, {8, rows()}, {8}, {8, 64}, 0, mod(rows(), 64)};
  const KernelCall kernel{0,    {BufferRef{0, 0}, BufferRef{3, rows() * 2}, awkward(), FaultSlot{0}}, rows(), 128, 64,
                          {map}};
  const GemmCall gemm{.batch = 1,
                      .m = rows(),
                      .n = 8,
                      .k = 8,
                      .left = {{3, 0}, false, 8},
                      .right = {{2, 0}, true, 8},
                      .result = {{1, 0}, false, 8},
                      .bias = BufferRef{2, 128},
                      .alpha = -HUGE_VAL,
                      .activation = GemmCall::Activation::kGeluTanh,
                      .workspace = 4};
  const Bucket bucket{
      .typical = {{"rows", 32}},
      .buffers = {{Space::kInput, 0, type}, {Space::kOutput, 0, type}, {Space::kWeight, 1}, {.type = type}, {}},
      .launches = {{"first", "native", {0}, kernel, {0}, {3}, 1, 2, "why", {{"other", "native", 0.1}}},
                   {"second", "cublaslt", {0, 1}, gemm, {3, 2}, {1, 4}}}};
  return {.target = "sm_90",
          .precision = "f16",
          .requirements = {13000, {kCublasLtLibrary}},
          .source_nodes = {"not \xFF UTF-8", "é\x1b[2J"},
          .kernels = {{"kernel", std::string("\0image", 6), "braze_scan"}},
          .weights = {{"a", 3}, {"b", 300}, {"empty", 0}},
          .entry_points = {{.name = "main",
                            .inputs = {{"x", type, {"rows", ""}}},
                            .outputs = {{"y", type}},
                            .symbols = {{"rows", {1, 512}}},
                            .checks = {{ShapeCheck::Relation::kAtMost, rows(), 100, "a reason"}},
                            .fault_sites = {{"a node", 10, 0}},
                            .rows = rows(),
                            .buckets = {bucket}}}};
}

std::vector<Launch>& launches_of(Plan& plan) { return plan.entry_points[0].buckets[0].launches; }
TensorMap& first_map_of(Plan& plan) { return std::get<KernelCall>(launches_of(plan)[0].call).tensor_maps[0]; }

Plan with_metadata_edit(std::string_view from, std::string_view to) {
  auto [metadata, kernels] = serialize(sample_plan());
  return deserialize(metadata.replace(metadata.find(from), from.size(), to), kernels);
}

TEST(Serialize, KeepsEverything) {
  const SerializedPlan first = serialize(sample_plan());
  Plan plan = deserialize(first.metadata, first.kernels);
  EXPECT_EQ(serialize(plan).metadata, first.metadata);
  EXPECT_EQ(plan.source_nodes, sample_plan().source_nodes);
  EXPECT_EQ(plan.kernels[0].image, sample_plan().kernels[0].image);
  EXPECT_EQ(std::get<Dim>(std::get<KernelCall>(launches_of(plan)[0].call).arguments[2]), awkward());
  const GemmCall& gemm = std::get<GemmCall>(launches_of(plan)[1].call);
  EXPECT_EQ(gemm.alpha, -HUGE_VAL);
  EXPECT_EQ(gemm.activation, GemmCall::Activation::kGeluTanh);
  EXPECT_EQ(gemm.bias.value().offset, Dim(128));
  EXPECT_FALSE(gemm.residual);
}

TEST(Serialize, GivesAKernelWithNoSymbolTheFirstReleases) {
  EXPECT_EQ(with_metadata_edit("braze_scan", "braze_sample").kernels[0].symbol, "braze_sample");
  EXPECT_EQ(with_metadata_edit(R"(,"braze_scan")", "").kernels[0].symbol, "braze_kernel");
}

TEST(Serialize, LetsOnlyAnOptionalFieldBeAbsent) {
  Plan plan = with_metadata_edit(R"("is_product":null,)", "");
  EXPECT_EQ(launches_of(plan)[0].is_product, std::nullopt);
  EXPECT_TRUE(fails_with([] { with_metadata_edit(",\"threads\":128", ""); }, {"lacks the field 'threads'"}));
}

TEST(Serialize, RefusesWhatItDoesNotKnow) {
  EXPECT_TRUE(fails_with([] { with_metadata_edit("\"threads\"", "\"strands\""); }, {"unknown field 'strands'"}));
  EXPECT_TRUE(fails_with([] { with_metadata_edit("gelu_tanh", "silu"); }, {"unknown option 'silu'"}));
  EXPECT_TRUE(fails_with([] { with_metadata_edit("\"call\":[1", "\"call\":[9"); }, {"unknown kind of call"}));
  EXPECT_TRUE(fails_with([] { with_metadata_edit("\"rows\":[", "\"rows\":[99999,"); }, {"expression 99999"}));
  EXPECT_TRUE(fails_with([] { with_metadata_edit("\"threads\":128", "\"threads\":9999999999"); }, {"integer"}));
  EXPECT_TRUE(fails_with([] { with_metadata_edit("{", "["); }, {"malformed"}));
}

TEST(Validate, FindsEachBadIndex) {
  const auto flaw_after = [](void (*damage)(Plan&)) {
    Plan plan = sample_plan();
    damage(plan);
    return find_flaw(plan).value_or("none");
  };
  EXPECT_EQ(flaw_after([](Plan&) {}), "none");
  EXPECT_EQ(flaw_after([](Plan& plan) { plan.kernels.clear(); }), "it names kernel 0 of 0");
  EXPECT_EQ(flaw_after([](Plan& plan) { plan.weights.resize(1); }), "it names weight 1 of 1");
  EXPECT_EQ(flaw_after([](Plan& plan) { plan.source_nodes.pop_back(); }), "it names node 1 of 1");
  EXPECT_EQ(flaw_after([](Plan& plan) { plan.entry_points[0].outputs.clear(); }), "it names output 0 of 0");
  EXPECT_EQ(flaw_after([](Plan& plan) { plan.entry_points[0].fault_sites.clear(); }), "it names fault site 0 of 0");
  EXPECT_EQ(flaw_after([](Plan& plan) { launches_of(plan)[0].reads = {-1}; }), "it names buffer -1 of 5");
  EXPECT_EQ(flaw_after([](Plan& plan) { launches_of(plan)[1].writes = {1}; }),
            "launch 'second' uses buffer 4 without listing it");
  EXPECT_EQ(flaw_after([](Plan& plan) { first_map_of(plan) = {.extents = {8}, .box = {8}, .box_rows = rows()}; }),
            "launch 'first' has a malformed tensor map");
}

TEST(Inspect, ShowsAnyNameSafely) {
  EXPECT_NE(inspect_as_json(sample_plan()).find("not \uFFFD UTF-8"), std::string::npos);
  EXPECT_NE(inspect_as_text(sample_plan()).find("é\\x1b[2J"), std::string::npos);
}

TEST(Inspect, SaysThatALibrarysCallOverlaps) {
  Plan plan = sample_plan();
  launches_of(plan)[1].call = LibraryCall{.uses_pdl = true};
  EXPECT_NE(inspect_as_json(plan).find(R"("overlaps": true)"), std::string::npos);
}

class ArtifactFile : public testing::Test {
 protected:
  static Tensor weight(int index) {
    Tensor tensor(DType::kU8, {sample_plan().weights[index].bytes});
    std::memset(tensor.mutable_data(), index + 1, tensor.byte_size());
    return tensor;
  }

  ArtifactFile() {
    AtomicFile file(path);
    size = write_artifact(file, sample_plan(), weight, 2, {});
    file.commit();
    whole = read_file(path, "the artifact");
  }

  testing::AssertionResult is_refused(const std::string& contents, std::string_view why) const {
    write_file(path, contents);
    return fails_with([&] { Artifact::open(path); }, {path, why});
  }

  TemporaryFolder folder;
  std::string path = folder / "model.braze";
  int64_t size = 0;
  std::string whole;
};

TEST_F(ArtifactFile, HasAlignedWeights) {
  const auto artifact = Artifact::open(path);
  EXPECT_EQ(artifact->file_bytes(), size);
  EXPECT_EQ((size - artifact->weight_block_bytes()) % 4096, 0);
  EXPECT_EQ(artifact->weight_offset(1), kArenaAlignment);
  std::vector<std::byte> read(300);
  artifact->read_weights(kArenaAlignment, 300, [&](int64_t at, auto piece) { std::ranges::copy(piece, &read[at]); });
  EXPECT_TRUE(std::ranges::equal(read, weight(1).bytes()));
  artifact->save(path);
  EXPECT_EQ(read_file(path, "the artifact"), whole);
}

TEST_F(ArtifactFile, RefusesAFlippedBitAnywhere) {
  for (size_t at = 0; at < whole.size(); at += at < 64 ? 1 : 97) {
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ (1 << at % 8));
    EXPECT_TRUE(is_refused(flipped, at < 8 ? "not a Braze artifact" : "damaged")) << at;
  }
}

TEST_F(ArtifactFile, RefusesAnotherLength) {
  for (const int64_t kept : {int64_t{0}, int64_t{5}, int64_t{64}, size / 2, size - 1}) {
    EXPECT_TRUE(is_refused(whole.substr(0, kept), "truncated")) << kept;
  }
  EXPECT_TRUE(is_refused(whole + "x", "damaged"));
}

TEST_F(ArtifactFile, TellsANewerVersionFromDamage) {
  whole[8] = 2;
  std::memset(&whole[12], 0, 4);
  const uint32_t checksum = crc32c(bytes_of(whole).first(64));
  std::memcpy(&whole[12], &checksum, 4);
  EXPECT_TRUE(is_refused(whole, "format version 2"));
}

}  // namespace
}  // namespace braze
