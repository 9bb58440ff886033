#include "braze/plan/validate.h"

#include <algorithm>
#include <unordered_set>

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

class LaunchChecker {
 public:
  LaunchChecker(const Plan& plan, const EntryPoint& entry, const Bucket& bucket, const Launch& launch)
      : plan_(plan), entry_(entry), bucket_(bucket), launch_(launch) {
    listed_.insert(launch.reads.begin(), launch.reads.end());
    listed_.insert(launch.writes.begin(), launch.writes.end());
  }

  void check() const {
    for (const int node : launch_.nodes) element(plan_.source_nodes, node, "node");
    for (const int buffer : launch_.reads) element(bucket_.buffers, buffer, "buffer");
    for (const int buffer : launch_.writes) {
      const Buffer::Space space = element(bucket_.buffers, buffer, "buffer").space;
      if (space == Buffer::Space::kInput || space == Buffer::Space::kWeight) {
        fail("launch {} writes the read-only buffer {}", in_quotes(launch_.name), buffer);
      }
    }
    std::visit(*this, launch_.call);
  }

  void operator()(const KernelCall& call) const {
    element(plan_.kernels, call.kernel, "kernel");
    if (call.threads < 1 || call.cluster < 1) fail("launch {} has no threads", in_quotes(launch_.name));
    check_arguments(call.arguments);
    for (const int buffer : call.early_reads) check_use(buffer);
    for (const TensorMap& map : call.tensor_maps) {
      constexpr size_t kMaxRank = 5;
      if (map.extents.size() > kMaxRank || map.box.size() != map.extents.size() ||
          map.strides.size() + 1 != map.box.size() || (map.box_rows && map.box.size() < 2)) {
        fail("launch {} has a malformed tensor map", in_quotes(launch_.name));
      }
      check_use(map.data.buffer);
    }
  }

  void operator()(const LibraryCall& call) const {
    if (!target_named(plan_.target).is_gpu()) fail("launch {} needs a GPU", in_quotes(launch_.name));
    element(plan_.kernels, call.kernel, "kernel");
    check_arguments(call.arguments);
  }

  void operator()(const GemmCall& call) const {
    if (!target_named(plan_.target).is_gpu() || !is_float(call.operand_type) || !is_float(call.result_type)) {
      fail("cuBLASLt can't run launch {}", in_quotes(launch_.name));
    }
    for (const MatrixRef* matrix : {&call.left, &call.right, &call.result}) check_use(matrix->data.buffer);
    if (call.residual) check_use(call.residual->data.buffer);
    if (call.bias) check_use(call.bias->buffer);
    check_use(call.workspace);
  }

 private:
  void check_arguments(const std::vector<Argument>& arguments) const {
    for (const Argument& argument : arguments) {
      if (const auto* address = std::get_if<BufferRef>(&argument)) check_use(address->buffer);
      if (const auto* slot = std::get_if<FaultSlot>(&argument)) element(entry_.fault_sites, slot->site, "fault site");
    }
  }

  // Liveness and graph replay go by the lists, and a weight matters to neither.
  void check_use(int buffer) const {
    if (element(bucket_.buffers, buffer, "buffer").space != Buffer::Space::kWeight && !listed_.contains(buffer)) {
      fail("launch {} uses buffer {} without listing it", in_quotes(launch_.name), buffer);
    }
  }

  const Plan& plan_;
  const EntryPoint& entry_;
  const Bucket& bucket_;
  const Launch& launch_;
  std::unordered_set<int> listed_;
};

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
    for (const Launch& launch : bucket.launches) LaunchChecker(plan, entry, bucket, launch).check();
  }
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
      const auto extents = static_extents(state.type.shape);
      if (!extents || extents->empty() || std::ranges::min(*extents) < 1) {
        fail("the state {} has no fixed shape", in_quotes(state.name));
      }
      limits::check_extents(*extents);
      if (state.window.value_or(1) < 1) fail("the state {} has an empty window", in_quotes(state.name));
    }
    if (plan.entry_points.empty()) fail("it has no entry point");
    for (const EntryPoint& entry : plan.entry_points) check_entry_point(plan, entry);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace braze
