#include "braze/plan/validate.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "braze/plan/language_model.h"
#include "braze/plan/schema.h"
#include "braze/support/error.h"
#include "braze/support/limits.h"
#include "braze/support/target.h"
#include "braze/support/text.h"

namespace braze {
namespace {

template <class T>
const T& element(const std::vector<T>& items, int index, std::string_view what) {
  if (index < 0 || index >= std::ssize(items)) fail("it names {} {} of {}", what, index, items.size());
  return items[index];
}

void check_launch(const Plan& plan, const EntryPoint& entry, const Bucket& bucket, const Launch& launch) {
  const std::string name = in_quotes(launch.name);
  for (const int node : launch.nodes) element(plan.source_nodes, node, "node");
  for (const int buffer : launch.reads) element(bucket.buffers, buffer, "buffer");
  for (const int buffer : launch.writes) {
    const Buffer::Space space = element(bucket.buffers, buffer, "buffer").space;
    if (space == Buffer::Space::kInput || space == Buffer::Space::kWeight) {
      fail("launch {} writes the read-only buffer {}", name, buffer);
    }
  }
  // Liveness and graph replay go by the lists, and a weight matters to neither.
  std::unordered_set<int> listed(launch.reads.begin(), launch.reads.end());
  listed.insert(launch.writes.begin(), launch.writes.end());
  const auto check_use = [&](int buffer) {
    if (element(bucket.buffers, buffer, "buffer").space != Buffer::Space::kWeight && !listed.contains(buffer)) {
      fail("launch {} uses buffer {} without listing it", name, buffer);
    }
  };

  const bool is_gpu = target_named(plan.target).is_gpu();
  if (const int* kernel = kernel_of(launch.call)) element(plan.kernels, *kernel, "kernel");
  if (const auto* call = std::get_if<KernelCall>(&launch.call)) {
    if (call->threads < 1 || call->cluster < 1) fail("launch {} has no threads", name);
    std::ranges::for_each(call->early_reads, check_use);
  } else if (const auto* gemm = std::get_if<GemmCall>(&launch.call)) {
    if (!is_gpu || !is_float(gemm->operand_type) || !is_float(gemm->result_type)) {
      fail("cuBLASLt can't run launch {}", name);
    }
    check_use(gemm->workspace);
  } else if (!is_gpu) {
    fail("launch {} needs a GPU", name);
  }
  for_each_part<BufferRef>(launch.call, [&](const BufferRef& address) { check_use(address.buffer); });
  for_each_part<FaultSlot>(launch.call, [&](FaultSlot slot) { element(entry.fault_sites, slot.site, "fault site"); });
  for_each_part<TensorMap>(launch.call, [&](const TensorMap& map) {
    constexpr size_t kMaxRank = 5;
    if (map.extents.size() > kMaxRank || map.box.size() != map.extents.size() ||
        map.strides.size() + 1 != map.box.size() || (map.box_rows && map.box.size() < 2)) {
      fail("launch {} has a malformed tensor map", name);
    }
  });
}

void check_entry_point(const Plan& plan, const EntryPoint& entry) {
  for (const FaultSite& site : entry.fault_sites) {
    if (site.input != -1) element(entry.inputs, site.input, "input");
  }
  if (entry.buckets.empty() || entry.buckets.back().max_rows) fail("it has no bucket for the largest shapes");
  for (const Bucket& bucket : entry.buckets) {
    for (const Buffer& buffer : bucket.buffers) {
      if (buffer.space == Buffer::Space::kInput) element(entry.inputs, buffer.index, "input");
      if (buffer.space == Buffer::Space::kOutput) element(entry.outputs, buffer.index, "output");
      if (buffer.space == Buffer::Space::kWeight) element(plan.weights, buffer.index, "weight");
      if (buffer.space == Buffer::Space::kState && element(plan.states, buffer.index, "state").type != buffer.type) {
        fail("a buffer has another type than state {}", buffer.index);
      }
    }
    for (const Launch& launch : bucket.launches) check_launch(plan, entry, bucket, launch);
  }
}

// What sizing its cache relies on.
void check_language_model(const Plan& plan, const LanguageModel& model) {
  const auto is_size = [](int64_t value) { return value >= 1 && value <= kMaxExtent; };
  if (!std::ranges::all_of(
          std::array{model.vocabulary, model.max_context, model.max_sequences, model.context_limit.value_or(1),
                     model.usual_sequences.value_or(1), model.short_context.value_or(1), model.window.value_or(1)},
          is_size)) {
    fail("its language model has a size out of range");
  }
  if (!std::ranges::any_of(plan.states, is_kv_cache)) fail("its language model has no KV cache");
}

}  // namespace

std::optional<std::string> find_flaw(const Plan& plan) {
  try {
    if (std::ranges::count(all_targets(), plan.target, &Target::name) == 0) {
      fail("it is for the unknown target {}", in_quotes(plan.target));
    }
    for (const Weight& weight : plan.weights) {
      if (weight.bytes < 0) fail("the weight {} has a negative size", in_quotes(weight.name));
    }
    for (const State& state : plan.states) {
      Shape largest = state.type.shape;
      if (!largest.empty()) largest.front() = largest.front().bounds().max;
      const auto extents = static_extents(largest);
      if (!extents || extents->empty() || std::ranges::min(*extents) < 1) {
        fail("the state {} has no fixed shape", in_quotes(state.name));
      }
      limits::check_extents(*extents);
      if (state.window.value_or(1) < 1) fail("the state {} has an empty window", in_quotes(state.name));
    }
    if (plan.language_model) check_language_model(plan, *plan.language_model);
    if (plan.entry_points.empty()) fail("it has no entry point");
    for (const EntryPoint& entry : plan.entry_points) check_entry_point(plan, entry);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace braze
