#include "braze/compiler/compare/observed_run.h"

#include <algorithm>
#include <map>
#include <set>

#include "braze/compiler/calibration/local_device.h"
#include "braze/runtime/signature.h"

namespace braze {
namespace {

// Copies each tensor to the host behind the launch that writes it, before the arena gives its bytes to another.
class Copier final : public LaunchObserver {
 public:
  Copier(ObservedRun& run, Queue& queue, const std::byte* arena, ArenaLayout layout)
      : run_(run), queue_(queue), arena_(arena), layout_(std::move(layout)) {}

  void before(int /*launch*/, Stream /*stream*/) override {}

  void after(int launch, Stream stream) override {
    for (StoredTensor& tensor : run_.tensors) {
      if (run_.bucket.buffers[tensor.buffer].space != Buffer::Space::kArena) continue;
      if (std::ranges::count(run_.bucket.launches[launch].writes, tensor.buffer) == 0) continue;
      queue_.copy(tensor.values.mutable_data(), arena_ + layout_.offsets[tensor.buffer], tensor.values.byte_size(),
                  Queue::Direction::kToHost, stream);
    }
  }

 private:
  ObservedRun& run_;
  Queue& queue_;
  const std::byte* arena_;
  ArenaLayout layout_;
};

void sort_uniquely(std::vector<int>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
}

// Its regions, and its tensors with no values yet.
ObservedRun outline(const Bucket& bucket) {
  ObservedRun run{bucket};
  std::map<int, StoredTensor> written;
  std::set<int> passed_on;
  for (int i = 0; i < std::ssize(bucket.launches); ++i) {
    const Launch& launch = bucket.launches[i];
    if (i == 0 || !launch.candidates.empty()) run.regions.emplace_back();
    const size_t id = run.regions.size() - 1;
    ObservedRegion& region = run.regions.back();
    region.nodes.insert(region.nodes.end(), launch.nodes.begin(), launch.nodes.end());
    region.reads.insert(region.reads.end(), launch.reads.begin(), launch.reads.end());
    sort_uniquely(region.nodes);
    sort_uniquely(region.reads);
    for (const int buffer : launch.reads) {
      if (written.contains(buffer) && written[buffer].region != id) passed_on.insert(buffer);
    }
    for (const int buffer : launch.writes) written[buffer] = {buffer, i, id};
  }
  for (const auto& [buffer, tensor] : written) {
    const bool is_output = bucket.buffers[buffer].space == Buffer::Space::kOutput;
    if (is_output || passed_on.contains(buffer)) run.tensors.push_back(tensor);
  }
  std::ranges::stable_sort(run.tensors, {}, &StoredTensor::launch);
  return run;
}

}  // namespace

std::vector<int> ObservedRun::nodes_with_producers(const ObservedRegion& region) const {
  std::vector<int> nodes = region.nodes;
  for (const StoredTensor& tensor : tensors) {
    if (!std::ranges::binary_search(region.reads, tensor.buffer)) continue;
    nodes.insert(nodes.end(), regions[tensor.region].nodes.begin(), regions[tensor.region].nodes.end());
  }
  sort_uniquely(nodes);
  return nodes;
}

ObservedRun observe_run(const Model& model, std::span<const Tensor> inputs) {
  // The outputs are those of an ordinary run, which also finds a bad index. Copies between launches could hide a race.
  const EntryPoint& entry = model.entry_point();
  const Batch batch(inputs.begin(), inputs.end());
  const std::shared_ptr<const KvCache> cache = cache_for_steps(model, {&batch, 1});
  const std::vector<Tensor> outputs = Context(model.executable(), entry, cache).run(inputs);

  std::vector<Extents> extents;
  for (const Tensor& input : inputs) extents.push_back(input.extents());
  Schedule schedule(*model.executable(), entry, std::move(extents),
                    cache ? SymbolValues{{"pages", cache->most_pages()}} : SymbolValues());
  ObservedRun run = outline(bucket_for(entry, schedule.symbols()));
  for (StoredTensor& tensor : run.tensors) {
    const auto& [space, index, type] = run.bucket.buffers[tensor.buffer];
    tensor.values =
        space == Buffer::Space::kOutput ? outputs[index] : Tensor(type.dtype, evaluate(type.shape, schedule.symbols()));
  }

  Device& device = model.device();
  std::vector<Memory> memory;
  const auto allocate = [&](int64_t bytes) {
    return memory.emplace_back(device.allocate(std::max<int64_t>(bytes, 1), "the run to compare")).get();
  };
  std::vector<std::byte*> input_addresses;
  std::vector<std::byte*> output_addresses;
  for (const Tensor& input : inputs) input_addresses.push_back(allocate(input.byte_size()));
  for (const Tensor& output : outputs) output_addresses.push_back(allocate(output.byte_size()));
  std::byte* const arena = allocate(schedule.arena_bytes());
  const Memory faults = device.allocate_shared(std::ssize(entry.fault_sites) * int64_t{sizeof(Fault)});

  const std::unique_ptr<Queue> queue = device.make_queue();
  Copier copier(run, *queue, arena, plan_arena(run.bucket, schedule.symbols()));
  queue->submit(queue->own_stream(), [&](Stream stream) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      queue->copy(input_addresses[i], inputs[i].data(), inputs[i].byte_size(), Queue::Direction::kToDevice, stream);
    }
    LaunchCounters counters;
    const auto states = cache ? cache->addresses() : std::span<std::byte* const>();
    schedule.run({input_addresses, output_addresses, arena, reinterpret_cast<Fault*>(faults.get()), states}, *queue,
                 stream, counters, &copier);
  });
  queue->synchronize();
  return run;
}

}  // namespace braze
