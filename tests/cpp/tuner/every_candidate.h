// Builds each of a region's candidates, and runs it alone on given operands.
#pragma once

#include <algorithm>
#include <functional>
#include <map>

#include "braze/runtime/device.h"
#include "braze/runtime/gpu.h"
#include "braze/support/file.h"
#include "braze/support/parallel.h"
#include "braze/tuner/lone_plan.h"
#include "support/skip_gpu_test.h"

namespace braze {

// Null if this machine has no GPU.
inline const Target* target_to_test(bool on_gpu, std::string& why_not) {
  if (!on_gpu) return &target_named("cpu");
  const std::optional<GpuInfo> gpu = find_gpu(0, why_not);
  return gpu ? best_target_for(gpu->compute_capability) : nullptr;
}

inline std::vector<Candidate> own_candidates(const Region& region, const Target& target) {
  const SymbolValues symbols;
  return std::ranges::find(all_backends(), target.is_gpu() ? "native" : "cpu", &Backend::name)
      ->candidates(region, {target, symbols});
}

// The buffers after one run. Those that aren't given start as NaN.
inline std::vector<Tensor> run_once(const Plan& plan, const std::map<size_t, Tensor>& given) {
  Device& device = Device::for_plan(plan, 0);
  const Bucket& bucket = plan.entry_points[0].buckets[0];
  std::vector<Tensor> tensors;
  std::vector<Memory> memories;
  std::vector<std::byte*> addresses;
  for (size_t i = 0; i < bucket.buffers.size(); ++i) {
    Tensor& tensor = tensors.emplace_back(bucket.buffers[i].type.dtype, evaluate(bucket.buffers[i].type.shape, {}));
    std::fill_n(tensor.mutable_data(), tensor.byte_size(), std::byte{0xFF});
    if (given.contains(i)) std::ranges::copy(given.at(i).bytes(), tensor.mutable_data());
    addresses.push_back(memories.emplace_back(device.allocate(tensor.byte_size(), "a test")).get());
  }
  const std::unique_ptr<Program> program = device.load(plan);
  const auto steps = program->prepare(bucket.launches, bucket.buffers, {});
  const std::unique_ptr<Queue> queue = device.make_queue();
  queue->submit(queue->own_stream(), [&](Stream stream) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      queue->copy(addresses[i], tensors[i].data(), tensors[i].byte_size(), Queue::Direction::kToDevice, stream);
    }
    for (const auto& step : steps) {
      if (step) step->launch({addresses}, stream);
    }
    for (size_t i = 0; i < tensors.size(); ++i) {
      queue->copy(tensors[i].mutable_data(), addresses[i], tensors[i].byte_size(), Queue::Direction::kToHost, stream);
    }
  });
  queue->synchronize();
  return tensors;
}

// `check` gets the region's buffers.
inline void run_every_candidate(const Region& region, const Target& target, const std::map<size_t, Tensor>& given,
                                const std::function<void(std::span<const Tensor>)>& check) {
  const std::vector<Candidate> candidates = own_candidates(region, target);
  const TemporaryFolder folder;
  Cache cache(folder.path(), int64_t{1} << 30);
  const Reporter reporter;
  KernelBuilder builder(target, {.jobs = core_count()}, cache, reporter);
  std::vector<const KernelSource*> sources;
  for (const Candidate& candidate : candidates) std::ranges::copy(sources_of(candidate), std::back_inserter(sources));
  builder.build(sources);
  const SymbolValues symbols;
  for (const Candidate& candidate : candidates) {
    SCOPED_TRACE(candidate.name);
    Plan plan = lone_plan(region, candidate, {target, symbols}, builder);
    for (size_t i = 0; const KernelSource* source : sources_of(candidate))
      plan.kernels[i++].image = builder.image(*source);
    const std::vector<Tensor> tensors = run_once(plan, given);
    check(std::span(tensors).first(region.buffers.size()));
  }
}

inline void expect_near(const Tensor& got, const std::vector<double>& wanted, double bound) {
  for (int64_t i = 0; i < std::ssize(wanted); ++i) {
    if (std::isnan(wanted[i]) && std::isnan(got.double_at(i))) continue;
    ASSERT_NEAR(got.double_at(i), wanted[i], bound) << "at " << i;
  }
}

}  // namespace braze
