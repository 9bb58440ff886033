#include "braze/backends/cache_append.h"

#include "braze/backends/codegen/attention_functors.h"
#include "braze/backends/cpu/kernels/configs.h"
#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/native.h"

namespace braze {

std::vector<Candidate> attend_after_append(Region region, const Workload& workload,
                                           decltype(Backend::propose) propose) {
  const auto queries = static_cast<int>(region.buffers.size());
  region.buffers.push_back({{region.matrix_type(), region.domain}});
  auto& paged = std::get<PagedOperands>(region.attention().operands);
  paged.queries = queries;
  const bool is_gpu = workload.target.is_gpu();
  if (is_gpu) {
    paged.tickets = queries + 1;
    region.buffers.push_back({{DType::kI32, {1}}});
  }
  const int each = is_gpu ? 256 : 2048;  // vectors, for a block or a task
  const Dim key_heads = region.buffers[region.paged()->cache].type.shape[2];
  const Dim elements = (region.domain[0] + 2 * key_heads) * region.domain[1] * region.depth() * has_tile_work(region);

  KernelWriter writer(region);
  write_sequences(writer, true);
  write_new_tokens(writer);
  writer.add_pointer("queries", writer.written_buffer(queries));
  if (is_gpu) writer.add_pointer("tickets", writer.written_buffer(paged.tickets));
  const KernelCall call{.blocks = ceil_div(elements, int64_t{each} * new_token_lanes(region))};
  PlannedLaunch append = is_gpu ? native_launch(writer, CacheAppendConfig{each}, call)
                                : writer.finish(ToolchainKind::kHost, CpuCacheAppendConfig{each}, call);
  append.suffix = " (append)";
  append.instructions.clear();
  append.runs_anchor = false;
  append.flops = elements;
  append.bytes = 2 * elements * size_of(region.matrix_type());

  std::vector<Candidate> candidates = propose(region, workload);
  for (Candidate& attention : candidates) {
    for (PlannedLaunch& launch : attention.launches) launch.runs_prologue = false;
    attention.estimate_us += workload.estimate_us(append.bytes, 0.8);
    attention.launches.insert(attention.launches.begin(), append);
    for (auto i = std::ssize(region.buffers); i-- > queries;) {
      attention.workspaces.insert(attention.workspaces.begin(), region.buffers[i].type);
    }
  }
  return candidates;
}

}  // namespace braze
