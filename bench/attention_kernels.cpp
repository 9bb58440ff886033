// Times every candidate for some cases of attention, in forms that no ONNX model has. attention.py runs it.
//
//     attention_kernels [TARGET FOLDER] < cases.json
//
// It prints a line of JSON for each case. With arguments it needs no GPU, and leaves the kernels' sources in the
// folder.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "braze/fusion/fusion.h"
#include "braze/graph/composite.h"
#include "braze/plan/arena.h"
#include "braze/runtime/gpu.h"
#include "braze/runtime/timing.h"
#include "braze/support/arithmetic.h"
#include "braze/support/file.h"
#include "braze/support/parallel.h"
#include "braze/tuner/lone_plan.h"

namespace braze {
namespace {

using Json = nlohmann::json;

constexpr int64_t kPageTokens = 32;

// {"form": "dense" | "ragged" | "paged", "is_f32", "is_fp8", "is_causal", "heads", "key_heads", "size", "rows": [],
// "keys": []}, with an entry of the last two for each sequence.
struct Case {
  explicit Case(const Json& json) {
    const std::string form = json.at("form");
    const auto rows = json.at("rows").get<std::vector<int64_t>>();
    const auto keys = json.at("keys").get<std::vector<int64_t>>();
    const int64_t count = std::ssize(rows);
    const int64_t size = json.at("size");
    const DType dtype = json.at("is_f32").get<bool>() ? DType::kF32 : DType::kF16;
    std::vector<int64_t> starts{0};
    std::inclusive_scan(rows.begin(), rows.end(), std::back_inserter(starts));

    Graph graph;
    Builder builder(graph);
    std::vector<ValueId> x;
    for (const char* name : {"heads", "key_heads", "key_heads"}) {
      const int64_t heads = json.at(name);
      const int64_t tokens = form != "dense" ? starts.back() : x.empty() ? rows[0] : keys[0];
      x.push_back(builder.input("x", {dtype, {form == "dense" ? count * heads : heads, tokens, size}}));
    }
    const auto add_integers = [&](const Extents& extents, const std::vector<int64_t>& values) {
      integers[std::ssize(x)] = Tensor::from_integers(DType::kI32, extents, values);
      x.push_back(builder.input("lengths", {DType::kI32, to_shape(extents)}));
    };
    AttentionOp op;
    if (json.at("is_causal").get<bool>()) op.band.after = 0;
    if (form != "dense") {
      op.keys = RaggedKeys{};
      add_integers({count + 1}, starts);
    }
    if (form == "paged") {
      const int64_t blocks = ceil_divide(std::ranges::max(keys), kPageTokens);
      std::vector<int64_t> table(count * blocks);
      std::iota(table.begin(), table.end(), 0);
      std::ranges::shuffle(table, std::mt19937(count));
      op.keys = PagedKeys{0, count * blocks, kPageTokens, json.at("is_fp8").get<bool>()};
      add_integers({count}, keys);
      add_integers({count, blocks}, table);
    }
    builder.output("y", scaled_attention(builder, op, x, 1 / std::sqrt(size)));
    fused = fuse(graph);
  }

  const Region& region() const { return fused.regions.at(0).region; }

  FusedGraph fused;
  std::map<int64_t, Tensor> integers;  // by the input's position
  std::vector<Candidate> candidates;
};

// Normal values, over and over.
Memory random_buffer(Device& device, Queue& queue, const TensorType& type, uint64_t seed) {
  std::mt19937 random(seed);
  std::vector<double> values(100'003);
  for (double& value : values) value = std::normal_distribution()(random);
  const Tensor pattern = Tensor::from_doubles(type.dtype, {std::ssize(values)}, values);
  const int64_t bytes = byte_size(type, {});
  Memory memory = device.allocate(bytes, "a benchmark");
  queue.submit(queue.own_stream(), [&](Stream stream) {
    int64_t filled = std::min(bytes, pattern.byte_size());
    queue.copy(memory.get(), pattern.data(), filled, Queue::Direction::kToDevice, stream);
    for (; filled < bytes; filled *= 2)
      queue.copy(memory.get() + filled, memory.get(), std::min(filled, bytes - filled), Queue::Direction::kWithinDevice,
                 stream);
  });
  queue.synchronize();
  return memory;
}

// Appending to the cache is work that dense attention leaves to a launch before it. So that launch keeps only the block
// that clears the counter.
std::vector<double> measure_candidates(const Case& of, const Workload& workload, KernelBuilder& builder) {
  std::vector<Plan> plans;
  for (const Candidate& candidate : of.candidates) {
    Plan& plan = plans.emplace_back(lone_plan(of.region(), candidate, workload, builder));
    for (size_t i = 0; const KernelSource* source : sources_of(candidate))
      plan.kernels[i++].image = builder.image(*source);
    for (Launch& launch : plan.entry_points[0].buckets[0].launches) {
      Dim& blocks = std::get<KernelCall>(launch.call).blocks;
      if (launch.name.ends_with("(append)")) blocks = min(blocks, 1);
    }
  }
  Device& device = Device::for_plan(plans.at(0), 0);
  const std::unique_ptr<Queue> queue = device.make_queue();
  std::map<std::pair<size_t, int64_t>, Memory> memories;  // by buffer and size, so that candidates share them
  std::vector<std::unique_ptr<Program>> programs;
  std::vector<Alternative> alternatives;
  for (const Plan& plan : plans) {
    const Bucket& bucket = plan.entry_points[0].buckets[0];
    std::vector<std::byte*> addresses;
    for (const Buffer& buffer : bucket.buffers) {
      const size_t id = addresses.size();
      Memory& memory = memories[{id, byte_size(buffer.type, {})}];
      if (!memory) memory = random_buffer(device, *queue, buffer.type, id);
      addresses.push_back(memory.get());
    }
    for (size_t id = 0; const int storage : of.fused.regions[0].storages) {
      std::byte* const address = addresses[id++];
      const auto given = of.integers.find(of.fused.storages[storage].input);
      if (given == of.integers.end()) continue;
      queue->submit(queue->own_stream(), [&](Stream stream) {
        queue->copy(address, given->second.data(), given->second.byte_size(), Queue::Direction::kToDevice, stream);
      });
      queue->synchronize();
    }
    const auto steps = std::make_shared<std::vector<std::unique_ptr<Step>>>(
        programs.emplace_back(device.load(plan))->prepare(bucket.launches, bucket.buffers, {}));
    alternatives.emplace_back([steps, addresses](Stream stream, int /*copy*/) {
      for (const auto& step : *steps) {
        if (step) step->launch({addresses}, stream);
      }
    });
  }
  return measure_in_turns(*queue, alternatives, {.budget_seconds = 0.05});
}

void run(const Target& target, const char* folder) {
  const SymbolValues symbols;
  const Workload workload{target, symbols};
  std::vector<Case> cases;
  std::vector<const KernelSource*> sources;
  for (const Json& json : Json::parse(std::cin)) cases.emplace_back(json);
  for (Case& each : cases) {
    each.candidates = propose_native(each.region(), workload);
    each.candidates.erase(each.candidates.begin());  // the plain kernel
    for (const Candidate& candidate : each.candidates)
      std::ranges::copy(sources_of(candidate), std::back_inserter(sources));
  }
  Cache cache = Cache::from_environment();
  const Reporter reporter;
  KernelBuilder builder(target, {.jobs = core_count()}, cache, reporter);
  if (folder == nullptr) builder.build(sources);

  for (const Case& each : cases) {
    const std::vector<double> times =
        folder == nullptr ? measure_candidates(each, workload, builder) : std::vector<double>();
    Json line;
    for (const Candidate& candidate : each.candidates) {
      Json entry{{"name", candidate.name}, {"estimate", candidate.estimate_us}};
      if (folder == nullptr) entry["microseconds"] = times[line.size()];
      for (const KernelSource* source :
           folder == nullptr ? std::vector<const KernelSource*>() : sources_of(candidate)) {
        const std::string name = fmt::format("{}_{:.8}.cu", source->skeleton, builder.digest(*source));
        write_file(fmt::format("{}/{}", folder, name), source->text);
        entry["sources"].push_back(name);
      }
      line.push_back(entry);
    }
    std::cout << line << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace braze

int main(int count, char** arguments) try {
  if (count == 3) {
    braze::run(braze::target_named(arguments[1]), arguments[2]);
    return 0;
  }
  std::string why_not;
  const std::optional<braze::GpuInfo> gpu = braze::find_gpu(0, why_not);
  const braze::Target* target = gpu ? braze::best_target_for(gpu->compute_capability) : nullptr;
  if (target == nullptr) braze::fail("this needs a GPU that Braze can use. {}", why_not);
  braze::run(*target, nullptr);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
