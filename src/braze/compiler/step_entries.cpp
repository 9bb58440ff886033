#include "braze/compiler/step_entries.h"

#include <algorithm>
#include <array>

#include "braze/backends/cpu/kernels/configs.h"
#include "braze/backends/native/kernels/reduction/configs.h"
#include "braze/backends/native/native.h"
#include "braze/plan/language_model.h"
#include "braze/plan/step_abi.h"

namespace braze {
namespace {

// Each has the order of its launch's arguments: the inputs, the outputs, any workspace, and a size.
constexpr const char* kFeedFields = R"(  const i32* new_ids;
  const i32* cu_seqlens;
  const i32* kv_lengths;
  const i32* page_lists;
  const i32* lists;
  const i32* sampled;
  i32* ids;
  i32* positions;
  i32* block_table;
  i32* history;
{}  i64 blocks;
  static constexpr bool kHasWindow = {};
)";
constexpr const char* kSampleFields = R"(  const f32* logits;
  const RowSettings* settings;
  const i32* lists;
  const i32* history;
  i32* sampled;
  RowResult* results;
  f32* adjusted;
  i64 vocabulary;
)";

template <class Struct>
constexpr int64_t kWordsOf = sizeof(Struct) / sizeof(int32_t);

// The blocks that share a row, in each of the sampler's buckets.
std::vector<int> sample_clusters(const Target& target) {
  return target.has_clusters ? std::vector{8, 1} : std::vector{1};
}

KernelSource source_of(const Plan& plan, const Target& target, const auto& on_gpu, const auto& on_cpu,
                       std::string_view fields) {
  const std::string region =
      fmt::format("struct Region {{\n  static constexpr int kPageTokens = {};\n{}}};\n", page_tokens(plan), fields);
  return target.is_gpu() ? kernel_source(ToolchainKind::kNvrtc, on_gpu, region)
                         : kernel_source(ToolchainKind::kHost, on_cpu, region);
}

class StepEntries {
 public:
  StepEntries(Plan& plan, const Target& target, KernelBuilder& builder)
      : plan_(plan), target_(target), builder_(builder), symbols_(entry_named(plan, kForwardEntry).symbols) {
    symbols_.push_back({.name = "words", .bounds = {1, kMaxExtent}});
  }

  void add_feed() {
    const Dim tokens = dim("tokens");
    const Dim sequences = dim("sequences");
    EntryPoint entry{.name = std::string(kFeedEntry),
                     .inputs = {integers("new_ids", {tokens}), integers("cu_seqlens", {sequences + 1}),
                                integers("kv_lengths", {sequences}), integers("page_lists", {sequences}),
                                integers("lists", {dim("words")}), sampled()},
                     .outputs = {integers("ids", {tokens}), integers("positions", {tokens}),
                                 integers("block_table", {sequences, dim("blocks")}), history()},
                     .symbols = symbols_,
                     .rows = sequences};
    const bool has_window = language_model_of(plan_).window.has_value();
    if (has_window) entry.outputs.push_back(integers("window_table", {sequences, dim("blocks")}));
    const std::string fields = fmt::format(kFeedFields, has_window ? "  i32* window_table;\n" : "", has_window);
    KernelCall call = call_of(FeedConfig(), CpuFeedConfig(), fields, sequences);
    // It follows a copy, and `forward` reads what it writes before waiting.
    call.uses_pdl = false;
    add_bucket(entry, std::move(call), {}, dim("blocks"), {.bytes = 4 * tokens * size_of(DType::kI32)});
    plan_.entry_points.push_back(std::move(entry));
  }

  void add_sample() {
    const Dim rows = dim("outputs");
    const int64_t vocabulary = language_model_of(plan_).vocabulary;
    const TensorType logits{DType::kF32, {rows, vocabulary}};
    EntryPoint entry{.name = std::string(kSampleEntry),
                     .inputs = {{"logits", logits},
                                integers("settings", {rows, kWordsOf<RowSettings>}),
                                integers("lists", {dim("words")}),
                                history()},
                     .outputs = {sampled(), integers("results", {rows, kStepSlots, kWordsOf<RowResult>})},
                     .symbols = {symbol("outputs"), symbol("words"), symbol("pages")},
                     .rows = rows};
    for (const int blocks : sample_clusters(target_)) {
      add_bucket(entry, call_of(SampleConfig{blocks}, CpuSampleConfig(), kSampleFields, rows * blocks), logits,
                 vocabulary, {.flops = rows * vocabulary, .bytes = rows * vocabulary * size_of(DType::kF32)});
      if (blocks > 1) entry.buckets.back().max_rows = target_.sm_count / blocks;
    }
    plan_.entry_points.push_back(std::move(entry));
  }

 private:
  const SymbolInfo& symbol(std::string_view name) const {
    return *std::ranges::find(symbols_, name, &SymbolInfo::name);
  }
  Dim dim(std::string_view name) const { return symbol(name).dim(); }
  static Port integers(std::string name, Shape shape) { return {std::move(name), {DType::kI32, std::move(shape)}}; }
  Port sampled() const { return integers("sampled", {dim("outputs"), kStepSlots}); }
  Port history() const { return integers("history", {dim("pages"), page_tokens(plan_)}); }

  // With its kernel, but no arguments.
  KernelCall call_of(const auto& on_gpu, const auto& on_cpu, std::string_view fields, Dim blocks) {
    const KernelSource source = source_of(plan_, target_, on_gpu, on_cpu, fields);
    builder_.build(std::array{&source});
    KernelCall call{.kernel = static_cast<int>(plan_.kernels.size()), .blocks = blocks};
    plan_.kernels.push_back({source.skeleton, builder_.image(source), source.symbol});
    if (target_.is_gpu()) call = native_call(on_gpu.launch(), std::move(call));
    call.uses_pdl = target_.has_pdl;
    return call;
  }

  void add_bucket(EntryPoint& entry, KernelCall call, const std::optional<TensorType>& workspace, Dim size,
                  Launch launch) {
    const int64_t least = entry.buckets.empty() ? 1 : *entry.buckets.back().max_rows + 1;
    Bucket& bucket = entry.buckets.emplace_back();
    for (const SymbolInfo& each : entry.symbols) bucket.typical[each.name] = each.dim() == entry.rows ? least : 1;
    const auto pass = [&](const Buffer& buffer, std::vector<int>& touched) {
      touched.push_back(static_cast<int>(bucket.buffers.size()));
      call.arguments.emplace_back(BufferRef{touched.back()});
      bucket.buffers.push_back(buffer);
    };
    for (int i = 0; const Port& port : entry.inputs) pass({Buffer::Space::kInput, i++, port.type}, launch.reads);
    for (int i = 0; const Port& port : entry.outputs) pass({Buffer::Space::kOutput, i++, port.type}, launch.writes);
    if (workspace) pass({Buffer::Space::kArena, 0, *workspace}, launch.writes);
    call.arguments.emplace_back(size);
    launch.name = entry.name;
    launch.backend = target_.is_gpu() ? "native" : "cpu";
    launch.call = std::move(call);
    launch.reason = "the only kernel for it";
    launch.is_product = false;
    bucket.launches.push_back(std::move(launch));
  }

  Plan& plan_;
  const Target& target_;
  KernelBuilder& builder_;
  std::vector<SymbolInfo> symbols_;
};

}  // namespace

void start_sampler_builds(const Plan& plan, const Target& target, KernelBuilder& builder) {
  for (const int blocks : sample_clusters(target)) {
    const KernelSource source = source_of(plan, target, SampleConfig{blocks}, CpuSampleConfig(), kSampleFields);
    builder.start(std::array{&source});
  }
}

void add_step_entries(Plan& plan, const Target& target, KernelBuilder& builder) {
  StepEntries entries(plan, target, builder);
  entries.add_feed();
  entries.add_sample();
}

}  // namespace braze
