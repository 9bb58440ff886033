#include "braze/tuner/kernel_builder.h"

#include <mutex>
#include <vector>

#include "braze/support/parallel.h"

namespace braze {

void KernelBuilder::build(std::span<const KernelSource* const> sources) {
  std::vector<const KernelSource*> missing;
  for (const KernelSource* source : sources) {
    if (!toolchains_.contains(source->toolchain)) toolchains_[source->toolchain] = find_toolchain(source->toolchain);
    if (images_.try_emplace(source->text).second) missing.push_back(source);
  }
  std::mutex mutex;
  int64_t done = 0;
  parallel_for(std::ssize(missing), jobs_, [&](int64_t i) {
    std::string image = toolchains_.at(missing[i]->toolchain)->build(missing[i]->text, target_);
    const std::lock_guard lock(mutex);
    images_.at(missing[i]->text) = std::move(image);
    reporter_.progress("building kernels", ++done, std::ssize(missing));
  });
}

}  // namespace braze
