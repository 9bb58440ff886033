#include "braze/compiler/settings.h"

#include <algorithm>

#include "braze/compiler/tuning_device.h"
#include "braze/runtime/gpu.h"
#include "braze/support/parallel.h"
#include "braze/support/text.h"

namespace braze {
namespace {

void expect_one_of(std::string_view option, const std::string& value, const std::vector<std::string_view>& choices) {
  if (std::ranges::count(choices, value) == 0) {
    fail("{} can't be {}. Choose one of {}.", option, in_quotes(value), join(choices));
  }
}

const Target& announced_target(int ordinal, const Reporter& reporter) {
  std::string reason;
  const Target& target = automatic_target(ordinal, reason);
  reporter.note(target.is_gpu() ? fmt::format("compiling for {}, this machine's {}", target.name, reason)
                                : "compiling for the CPU: " + reason);
  return target;
}

// `target` and `timed` are what --target and --gpu ask for, if anything.
void check_device(int ordinal, const Target* target, const std::optional<Processor>& timed) {
  if (target != nullptr && !target->is_gpu()) fail("--device names a GPU, and --target is cpu. Leave out one.");
  std::string why_not;
  const std::optional<GpuInfo> gpu = find_gpu(ordinal, why_not);
  if (!gpu) fail("--device {} can't be used: {}. To compile with no GPU, give only --target.", ordinal, why_not);
  if (timed && timed->name != gpu->name) {
    fail("--device {} is the {}, and --gpu names the {}. Leave out one.", ordinal, gpu->name, printable(timed->name));
  }
  if (target != nullptr && !target->runs_on(gpu->compute_capability)) {
    fail("--device {} is the {} (sm_{}), which can't run --target {}. Leave out one.", ordinal, gpu->name,
         gpu->compute_capability, target->name);
  }
}

PrecisionOptions resolve_precision(const CompileOptions& options) {
  expect_one_of("--precision", options.precision, {"keep", "f32", "f16", "bf16"});
  PrecisionOptions precision{.dtype = dtype_named(options.precision)};
  if (!options.keep_f32.empty() && !precision.dtype && options.quantize.empty())
    fail("--keep-f32 names nodes for --precision to leave alone. Give --precision f16 or bf16, or --quantize, too.");
  return precision;
}

const QuantizeMode* resolve_quantize(const std::string& quantize) {
  if (quantize.empty()) return nullptr;
  std::vector<std::string_view> names;
  for (const QuantizeMode& mode : kQuantizeModes) names.push_back(mode.name);
  expect_one_of("--quantize", quantize, names);
  return &*std::ranges::find(kQuantizeModes, quantize, &QuantizeMode::name);
}

Fusion resolve_fusion(const std::string& fusion) {
  expect_one_of("--fusion", fusion, {"all", "vertical", "none"});
  return fusion == "all" ? Fusion::kAll : fusion == "vertical" ? Fusion::kVertical : Fusion::kNone;
}

std::vector<const Backend*> resolve_backends(const CompileOptions& options, const Target& target) {
  std::vector<std::string_view> names;
  for (const Backend& backend : all_backends()) {
    if (backend.is_for_gpu == target.is_gpu()) names.push_back(backend.name);
  }
  for (const std::string& name : options.backends)
    expect_one_of(fmt::format("for {}, --backends", target.name), name, names);

  // With wgmma, one such build takes longer than all the rest of a compile, and the native GEMM is as fast.
  const bool affords_slow_builds = options.tune == "full" || (options.tune == "fast" && !target.has_wgmma);
  std::vector<const Backend*> chosen;
  for (const Backend& backend : all_backends()) {
    const bool is_named = std::ranges::count(options.backends, backend.name) > 0;
    const bool is_usual = backend.is_for_gpu == target.is_gpu() && (!backend.is_slow_to_build || affords_slow_builds);
    if (options.backends.empty() ? !is_usual : !is_named) continue;
    const std::optional<std::string> missing = backend.why_missing != nullptr ? backend.why_missing() : std::nullopt;
    if (!missing) {
      chosen.push_back(&backend);
    } else if (is_named) {
      fail("--backends names {}, which can't be used: {}", backend.name, *missing);
    } else {
      options.reporter.note(fmt::format("the {} backend is left out: {}", backend.name, *missing));
    }
  }
  return chosen;
}

}  // namespace

Settings resolve(const CompileOptions& options, const Cache& cache) {
  expect_one_of("--tune", options.tune, {"off", "fast", "full"});
  if (options.tune == "off" && (options.require_tuned || !options.gpu.empty())) {
    fail("{} asks for timings, and --tune off for estimates. Leave out one.",
         options.require_tuned ? "--require-tuned" : "--gpu");
  }
  if (options.jobs < 0) fail("--jobs can't be {}. Give a positive number.", options.jobs);
  PrecisionOptions precision = resolve_precision(options);
  const Fusion fusion = resolve_fusion(options.fusion);
  const QuantizeMode* quantize = resolve_quantize(options.quantize);
  expect_one_of("--kv-cache", options.kv_cache, {"keep", "fp8"});
  if (!options.calibrate.empty()) expect_one_of("--calibrate", options.calibrate, {"self", "none"});
  if (quantize == nullptr &&
      (options.calibrate == "self" || !options.calibration_text.empty() || !options.calibration_inputs.empty())) {
    fail("calibration is for quantizing. Give --quantize too.");
  }

  const int ordinal = options.device.value_or(0);
  const Target* asked = options.target == "auto" ? nullptr : &target_named(options.target);
  const std::optional<Processor> gpu =
      options.gpu.empty() ? std::nullopt : std::optional(gpu_named(options.gpu, asked, ordinal, cache));
  if (options.device) check_device(ordinal, asked, gpu);
  if (gpu) options.reporter.note(fmt::format("compiling for {}, with timings on the {}", gpu->target, gpu->name));
  const Target& target = gpu                ? target_named(gpu->target)
                         : asked != nullptr ? *asked
                                            : announced_target(ordinal, options.reporter);

  TuneOptions tuning{.backends = resolve_backends(options, target),
                     .backends_were_named = !options.backends.empty(),
                     .require_tuned = options.require_tuned};
  if (options.tune != "off") {
    tuning.effort = options.tune == "fast" ? kFastEffort : kFullEffort;
    tuning.device = find_tuning_device(target, gpu, options.device, cache, options.reporter);
  }
  const int jobs = options.jobs > 0 ? options.jobs : core_count();
  return {target, std::move(precision), fusion, std::move(tuning), jobs, quantize};
}

}  // namespace braze
