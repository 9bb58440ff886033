#include "braze/compiler/calibration/local_device.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "braze/compiler/lowering.h"
#include "braze/runtime/cpu/openblas.h"
#include "braze/runtime/gpu.h"
#include "braze/runtime/signature.h"

namespace braze {
namespace {

CompileOptions options_for(const LocalDevice::GpuTest& suits, int ordinal, int threads, std::string& name) {
  std::string why_not;
  const std::optional<GpuInfo> gpu =
      std::ranges::any_of(all_targets(), suits) ? find_gpu(ordinal, why_not) : std::nullopt;
  const Target* target = gpu ? best_target_for(gpu->compute_capability) : nullptr;
  if (target != nullptr && !suits(*target)) target = nullptr;
  name = target != nullptr ? gpu->name : "CPU";
  return {.target = target != nullptr ? std::string(target->name) : "cpu", .tune = "off", .jobs = threads};
}

bool are_alike(const Graph& a, const Graph& b) {
  const auto is_same = [](const Node& x, const Node& y) {
    if (x.operands != y.operands || x.type != y.type) return false;
    if (!x.is<ConstantOp>() || !y.is<ConstantOp>()) return x.op == y.op;
    return std::ranges::equal(x.as<ConstantOp>()->data->load().bytes(), y.as<ConstantOp>()->data->load().bytes());
  };
  return std::ranges::equal(a.nodes, b.nodes, is_same) &&
         std::ranges::equal(a.outputs, b.outputs, {}, &GraphPort::value, &GraphPort::value);
}

}  // namespace

std::shared_ptr<const KvCache> cache_for_steps(const Model& model, std::span<const Batch> batches) {
  const auto table = std::ranges::find(model.inputs(), "block_table", &Port::name);
  if (table == model.inputs().end() ||
      std::ranges::count(model.entry_point().symbols, "pages", &SymbolInfo::name) == 0) {
    return nullptr;
  }
  int64_t pages = 0;
  for (const Batch& batch : batches) pages = std::max(pages, batch[table - model.inputs().begin()].size());
  return std::make_shared<KvCache>(*model.executable(), pages);
}

LocalDevice::LocalDevice(const GpuTest& suits, int ordinal, int threads, Cache& cache)
    : ordinal_(ordinal),
      cache_(cache),
      options_(options_for(suits, ordinal, threads, name_)),
      settings_(resolve(options_, cache)),
      pool_(settings_.jobs) {
  settings_.has_buckets = false;
}

double LocalDevice::flops() const { return is_gpu() ? settings_.target.f32_flops / 2 : host_flops(); }

double LocalDevice::host_flops() const {
  constexpr int64_t kSize = 384;
  constexpr double kEfficiency = 0.55;  // beside one core alone, on a product that fits its cache
  static const double one_core = [] {
    const std::vector<float> operand(kSize * kSize, 1);
    std::vector<float> result(operand.size());
    double fastest = HUGE_VAL;
    for (int i = 0; i < 4; ++i) {
      const auto start = std::chrono::steady_clock::now();
      openblas_services().gemm_f32(false, true, kSize, kSize, kSize, operand.data(), kSize, operand.data(), kSize,
                                   result.data(), kSize);
      fastest = std::min(fastest, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return 2.0 * kSize * kSize * kSize / fastest;
  }();
  return one_core * threads() * kEfficiency;
}

Model LocalDevice::load(const Graph& graph, std::optional<LanguageModel> language_model) {
  return load(graph, {.language_model = std::move(language_model)}, settings_);
}

Model LocalDevice::load(const Graph& graph, Plan plan, const Settings& settings) {
  const TemporaryFolder folder;
  AtomicFile file(folder / "model.braze");
  OutputGuard guard;
  Dump no_dump("", guard);
  lower_to_artifact(graph, std::move(plan), options_, settings, cache_, no_dump, file);
  return Model::load(file.draft_path(), ordinal_);
}

Model LocalDevice::compiled(const Graph& graph, bool takes_any_size) {
  const auto known = std::ranges::find_if(compiled_, [&](const auto& entry) { return are_alike(entry.first, graph); });
  if (known != compiled_.end()) return known->second;
  Settings settings = settings_;
  // Only cuBLASLt chooses its kernel when it knows the sizes.
  if (takes_any_size && is_gpu())
    std::erase_if(settings.tuning.backends,
                  [](const Backend* backend) { return backend->propose != propose_cublaslt; });
  return compiled_.emplace_back(graph, load(graph, {}, settings)).second;
}

DeviceTensor LocalDevice::allocate(DType dtype, Extents extents) {
  DeviceTensor tensor{dtype, std::move(extents)};
  tensor.memory = processor().allocate(tensor.byte_size(), "a layer's samples and weights");
  return tensor;
}

DeviceTensor LocalDevice::zeros(Extents extents) {
  DeviceTensor tensor = allocate(DType::kF32, std::move(extents));
  const int64_t bytes = tensor.byte_size();
  const std::vector<std::byte> start(std::min<int64_t>(bytes, 1 << 16));
  copy(tensor.memory.get(), start.data(), std::ssize(start), Queue::Direction::kToDevice);
  for (int64_t done = std::ssize(start); done < bytes; done *= 2) {
    copy(tensor.memory.get() + done, tensor.memory.get(), std::min(done, bytes - done),
         Queue::Direction::kWithinDevice);
  }
  return tensor;
}

DeviceTensor LocalDevice::upload(const Tensor& tensor) {
  if (!is_gpu()) {
    const auto owner = std::make_shared<Tensor>(tensor);
    return {tensor.dtype(), tensor.extents(), Memory(owner, owner->mutable_data())};
  }
  DeviceTensor result = allocate(tensor.dtype(), tensor.extents());
  upload(tensor, result);
  return result;
}

Tensor LocalDevice::download(const DeviceTensor& tensor) {
  if (!is_gpu()) return {tensor.dtype, tensor.extents, tensor.memory.get(), tensor.memory};
  Tensor result(tensor.dtype, tensor.extents);
  download(tensor, result.mutable_data());
  return result;
}

// The driver would stage pageable memory on one thread.
void LocalDevice::upload(const Tensor& from, const DeviceTensor& to) {
  constexpr int64_t kLapBytes = 64 << 20;
  constexpr int64_t kTaskBytes = 1 << 20;
  if (!is_gpu() || from.byte_size() <= kTaskBytes) return upload(from.data(), to);
  std::byte* const pinned = staging(kLapBytes);
  for (int64_t first = 0; first < from.byte_size(); first += kLapBytes) {
    const int64_t bytes = std::min(kLapBytes, from.byte_size() - first);
    pool_.run_blocks(bytes, kTaskBytes,
                     [&](int64_t at, int64_t end) { std::copy_n(from.data() + first + at, end - at, pinned + at); });
    copy(to.memory.get() + first, pinned, bytes, Queue::Direction::kToDevice);
  }
}

void LocalDevice::upload(const void* from, const DeviceTensor& to) {
  copy(to.memory.get(), from, to.byte_size(), Queue::Direction::kToDevice);
}

void LocalDevice::download(const DeviceTensor& from, void* to) {
  copy(to, from.memory.get(), from.byte_size(), Queue::Direction::kToHost);
}

std::byte* LocalDevice::staging(int64_t bytes) {
  if (bytes > staging_bytes_) {
    staging_ = processor().allocate_shared(bytes);
    staging_bytes_ = bytes;
  }
  return staging_.get();
}

// Only when it is needed, since a result from the cache should take nothing of a GPU.
Device& LocalDevice::processor() {
  if (processor_ == nullptr) processor_ = &Device::for_plan({.target = options_.target}, ordinal_);
  return *processor_;
}

void LocalDevice::copy(void* to, const void* from, int64_t bytes, Queue::Direction direction) {
  if (!queue_) queue_ = processor().make_queue();
  queue_->submit(queue_->own_stream(), [&](Stream stream) { queue_->copy(to, from, bytes, direction, stream); });
  queue_->synchronize();
}

DeviceFunction::DeviceFunction(LocalDevice& device, Model model, std::span<const Batch> batches)
    : device_(device),
      model_(std::move(model)),
      context_(model_.executable(), model_.entry_point(), cache_for_steps(model_, batches)) {}

std::vector<Extents> DeviceFunction::output_extents(const std::vector<DeviceTensor>& inputs) const {
  std::vector<Extents> extents;
  for (const DeviceTensor& input : inputs) extents.push_back(input.extents);
  return model_.output_shapes(extents);
}

void DeviceFunction::run(const std::vector<DeviceTensor>& inputs, const std::vector<DeviceTensor>& outputs) {
  const auto views = [](const std::vector<DeviceTensor>& tensors) {
    std::vector<TensorView> result;
    for (const DeviceTensor& tensor : tensors) result.push_back(tensor.view());
    return result;
  };
  context_.enqueue(views(inputs), views(outputs), context_.own_stream());
  context_.synchronize();
}

std::vector<DeviceTensor> DeviceFunction::run(const std::vector<DeviceTensor>& inputs) {
  std::vector<DeviceTensor> outputs;
  for (Extents& extents : output_extents(inputs))
    outputs.push_back(device_.allocate(model_.outputs()[outputs.size()].type.dtype, std::move(extents)));
  run(inputs, outputs);
  return outputs;
}

}  // namespace braze
