#include "braze/compiler/sampler.h"

#include <array>

#include "braze/backends/cpu/kernels/configs.h"
#include "braze/backends/native/kernels/reduction/configs.h"
#include "braze/backends/native/native.h"
#include "braze/plan/language_model.h"

namespace braze {
namespace {

// Has the same order as the ports, inputs first.
constexpr const char* kRegion = R"(struct Region {
  const f32* logits;
  const i32* places;
  const u64* seeds;
  const f64* settings;
  const u32* seen;
  i32* ids;
  i32* next_places;
  i32* recent;
  u32* next_seen;
  i64 vocabulary;
};
)";

int add_kernel(Plan& plan, const Target& target, KernelBuilder& builder) {
  const KernelSource source = target.is_gpu()
                                  ? kernel_source(ToolchainKind::kNvrtc, SampleConfig{kRecentTokens}, kRegion)
                                  : kernel_source(ToolchainKind::kHost, CpuSampleConfig{kRecentTokens}, kRegion);
  builder.build(std::array{&source});
  plan.kernels.push_back({"sample", builder.image(source), source.symbol});
  return static_cast<int>(plan.kernels.size()) - 1;
}

}  // namespace

void add_sampler(Plan& plan, const Target& target, KernelBuilder& builder) {
  const LanguageModel& model = language_model_of(plan);
  const SymbolInfo symbol{.name = "batch", .bounds = {1, model.max_sequences}, .max_reason = "--max-sequences"};
  const Dim batch = symbol.dim();
  const TensorType seen{DType::kU32, {batch, seen_words(model.vocabulary)}};
  EntryPoint entry{.name = std::string(kSampleEntry),
                   .inputs = {{"logits", {DType::kF32, {batch, model.vocabulary}}, {symbol.name, ""}},
                              {"places", {DType::kI32, {batch, 2}}, {symbol.name, ""}},
                              {"seeds", {DType::kU64, {batch}}, {symbol.name}},
                              {"settings", {DType::kF64, {std::ssize(kGreedySettings)}}, {""}},
                              {"seen", seen, {symbol.name, ""}}},
                   .outputs = {{"ids", {DType::kI32, {batch}}},
                               {"next_places", {DType::kI32, {batch, 2}}},
                               {"recent", {DType::kI32, {batch, kRecentTokens}}},
                               {"next_seen", seen}},
                   .symbols = {symbol},
                   .rows = batch};

  KernelCall call{.kernel = add_kernel(plan, target, builder), .blocks = batch};
  if (target.is_gpu()) call = native_call(SampleConfig::launch(), std::move(call));
  call.uses_pdl = target.has_pdl;
  Launch launch{.name = "sample",
                .backend = target.is_gpu() ? "native" : "cpu",
                .flops = batch * model.vocabulary,
                .bytes = batch * model.vocabulary * size_of(DType::kF32),
                .reason = "the only kernel for it",
                .is_product = false};
  Bucket& bucket = entry.buckets.emplace_back(Bucket{.typical = {{symbol.name, 1}}});
  const auto pass = [&](const std::vector<Port>& ports, Buffer::Space space, std::vector<int>& touched) {
    for (int i = 0; i < std::ssize(ports); ++i) {
      touched.push_back(static_cast<int>(bucket.buffers.size()));
      call.arguments.emplace_back(BufferRef{touched.back()});
      bucket.buffers.push_back({space, i, ports[i].type});
    }
  };
  pass(entry.inputs, Buffer::Space::kInput, launch.reads);
  pass(entry.outputs, Buffer::Space::kOutput, launch.writes);
  call.arguments.emplace_back(Dim(model.vocabulary));
  launch.call = std::move(call);
  bucket.launches.push_back(std::move(launch));
  plan.entry_points.push_back(std::move(entry));
}

}  // namespace braze
