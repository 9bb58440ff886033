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
      settings_(resolve(options_, cache)) {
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
  const TemporaryFolder folder;
  AtomicFile file(folder / "model.braze");
  OutputGuard guard;
  Dump no_dump("", guard);
  lower_to_artifact(graph, {.language_model = std::move(language_model)}, options_, settings_, cache_, no_dump, file);
  return Model::load(folder / "model.braze", ordinal_);
}

std::vector<Batch> LocalDevice::run(const Graph& graph, std::span<const Batch> batches) {
  auto known = std::ranges::find_if(compiled_, [&](const auto& entry) { return are_alike(entry.first, graph); });
  if (known == compiled_.end()) known = compiled_.emplace(known, graph, load(graph));
  const Model& model = known->second;
  Context context(model.executable(), model.entry_point(), cache_for_steps(model, batches));
  std::vector<Batch> results;
  for (const Batch& batch : batches) results.push_back(context.run(batch));
  return results;
}

}  // namespace braze
