#include "braze/backends/cache_append.h"

#include "braze/backends/codegen/functors.h"
#include "braze/backends/cpu/kernels/configs.h"
#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/native.h"

namespace braze {

Region with_stored_queries(Region region) {
  region.buffers.push_back({{region.matrix_type(), region.domain}});
  return region;
}

void prepend_append(Candidate& attention, const Region& attended, const Workload& workload) {
  const bool is_gpu = workload.target.is_gpu();
  const int each = is_gpu ? 256 : 2048;  // vectors, for a block or a task
  const CachedAttention& cache = attended.cached_attention();
  const Dim elements = floor_div(product(attended.domain), cache.heads) * (cache.heads + 2 * cache.key_heads);

  KernelWriter writer(attended);
  write_cache(writer, true);
  write_new_tokens(writer);
  writer.add_member(fmt::format("  BRAZE_FN Operand* queries() const {{ return {}; }}\n",
                                writer.written_buffer(static_cast<int>(attended.buffers.size()) - 1)));
  const KernelCall call{.blocks = ceil_div(elements, int64_t{each} * new_token_lanes(attended))};
  PlannedLaunch append = is_gpu ? native_launch(writer, CacheAppendConfig{each}, call)
                                : writer.finish(ToolchainKind::kHost, CpuCacheAppendConfig{each}, call);
  append.suffix = " (append)";
  append.instructions.clear();
  append.runs_anchor = false;
  append.flops = elements;
  append.bytes = 2 * elements * size_of(attended.matrix_type());

  for (PlannedLaunch& launch : attention.launches) launch.runs_prologue = false;
  attention.estimate_us += workload.estimate_us(append.bytes, 0.8);
  attention.launches.insert(attention.launches.begin(), std::move(append));
  attention.workspaces.insert(attention.workspaces.begin(), attended.buffers.back().type);
}

}  // namespace braze
