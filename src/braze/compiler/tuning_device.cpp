#include "braze/compiler/tuning_device.h"

#include <boost/algorithm/string/predicate.hpp>
#include <set>

#include "braze/runtime/gpu.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

#ifdef BRAZE_HAS_CUDA
#include "braze/runtime/cuda/cublaslt.h"
#endif

namespace braze {
namespace {

std::string list_of(const std::set<Processor>& gpus) {
  return join(gpus, ", ", [](const Processor& gpu) { return fmt::format("{} ({})", in_quotes(gpu.name), gpu.target); });
}

std::set<Processor> timed_gpus(const Cache& cache, const Target* target) {
  std::set<Processor> gpus;
  for (const auto& [processor, count] : timed_processors(cache)) {
    if (target == nullptr || processor.target == target->name) gpus.insert(processor);
  }
  return gpus;
}

TuningDevice local_tuning_device(const GpuInfo& gpu, int ordinal, const Target& target) {
  TuningDevice device{{gpu.name, std::string(target.name)}, true, fmt::format("driver {}", gpu.driver_version)};
  device.ordinal = ordinal;
#ifdef BRAZE_HAS_CUDA
  try {
    device.libraries += fmt::format(", cuBLASLt {}", cuda::cublaslt_version());
    device.library_paths.push_back(cuda::cublaslt().library.path());
  } catch (const Error&) {
    device.libraries += ", no cuBLASLt";  // its candidates are dropped when they are tried, and that says why
  }
#endif
  return device;
}

}  // namespace

Processor gpu_named(const std::string& name, const Target* target, int ordinal, const Cache& cache) {
  if (target != nullptr && !target->is_gpu()) fail("--gpu doesn't go with --target {}. Leave out one.", target->name);
  std::set<Processor> known = timed_gpus(cache, nullptr);
  std::string why_not;
  if (const std::optional<GpuInfo> local = find_gpu(ordinal, why_not)) {
    const Target* own = target != nullptr ? target : best_target_for(local->compute_capability);
    if (own != nullptr && own->runs_on(local->compute_capability)) known.insert({local->name, std::string(own->name)});
  }
  std::set<Processor> whole;
  std::set<Processor> partial;
  for (const Processor& gpu : known) {
    if (target != nullptr && gpu.target != target->name) continue;
    if (boost::iequals(gpu.name, name)) whole.insert(gpu);
    if (boost::icontains(gpu.name, name)) partial.insert(gpu);
  }
  const std::set<Processor>& matches = whole.empty() ? partial : whole;
  if (matches.size() == 1) return *matches.begin();
  if (!matches.empty())
    fail("--gpu {} could be {}. Give more of the name, or --target.", in_quotes(name), list_of(matches));
  fail("--gpu {} names no GPU whose timings are in the cache{}. {}. Add timings with `braze cache import`.",
       in_quotes(name), target != nullptr ? fmt::format(" for {}", target->name) : "",
       known.empty() ? "There are none" : "The known ones are " + list_of(known));
}

TuningDevice find_tuning_device(const Target& target, const std::optional<Processor>& gpu, std::optional<int> ordinal,
                                const Cache& cache, const Reporter& reporter) {
  if (!target.is_gpu()) return {{"CPU", std::string(target.name)}, true};
  std::string why_not;
  const std::optional<GpuInfo> local = find_gpu(ordinal.value_or(0), why_not);
  if (local && target.runs_on(local->compute_capability) && (!gpu || gpu->name == local->name)) {
    // A later generation's times say little of the target's own cards, so it measures for them only if it is named.
    const bool is_its_kind =
        target.has_machine_code_for(local->compute_capability) || &target == best_target_for(local->compute_capability);
    if (is_its_kind || gpu || ordinal) return local_tuning_device(*local, ordinal.value_or(0), target);
  }
  if (gpu) return {*gpu};
  const std::set<Processor> timed = timed_gpus(cache, &target);
  if (timed.size() == 1) {
    reporter.note(fmt::format("using the cache's timings on the {}", timed.begin()->name));
    return {*timed.begin()};
  }
  return {.why_absent =
              fmt::format("this machine has no GPU for {} and {}", target.name,
                          timed.empty() ? "the cache no timings on one. `braze cache import` adds them"
                                        : "the cache has timings on " + list_of(timed) + ". Name one with --gpu")};
}

}  // namespace braze
