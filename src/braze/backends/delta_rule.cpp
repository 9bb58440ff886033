#include "braze/backends/delta_rule.h"

#include "braze/backends/cpu/kernels/configs.h"
#include "braze/backends/native/kernels/attention/configs.h"
#include "braze/backends/native/native.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

// A warp holds 16 columns of the state, and as much again while it works.
bool suits_chunks(const Region& region, const DeltaRule& rule) {
  const auto fits = [](int64_t size, int64_t most) { return size % 16 == 0 && size <= most; };
  return is_half(region.buffers[rule.result].type.dtype) && fits(rule.key_size, 128) &&
         fits(region.domain[2].value(), 128) && rule.page_tokens % ChunkedDeltaRuleConfig::kChunk == 0;
}

}  // namespace

Candidate delta_rule_candidate(const Region& region, const Workload& workload) {
  const DeltaRule& rule = *region.as<DeltaRule>();
  const auto shape_of = [&](int buffer) { return region.buffers[buffer].type.shape; };
  KernelWriter writer(region);
  writer.add_member(fmt::format(
      "  using Result = {};\n  static constexpr int kHeads = {}, kKeyHeads = {}, kKeySize = {}, kValueSize = {}, "
      "kTaps = {}, kPageTokens = {};\n",
      name_of(region.buffers[rule.result].type.dtype), region.domain[1], rule.key_heads, rule.key_size,
      region.domain[2], shape_of(rule.operands[1])[1], rule.page_tokens));
  constexpr std::array kNames{"mixed", "taps", "log_decays", "rates", "cu_seqlens", "kv_lengths", "block_table"};
  for (size_t i = 0; i < kNames.size(); ++i) writer.add_pointer(kNames[i], writer.read_buffer(rule.operands[i]));
  writer.add_pointer("result", writer.written_buffer(rule.result));
  writer.add_pointer("snapshots", writer.written_buffer(rule.snapshots));
  const Shape table = shape_of(rule.operands.back());
  writer.add_size("tokens", region.domain[0]);
  writer.add_size("blocks", table[1]);
  writer.add_size("pages", shape_of(rule.snapshots)[0]);

  KernelCall call{.blocks = table[0] * region.domain[1]};
  const double estimate_us = workload.estimate_us(region.bytes(), 0.5, region.flops(), 0.2 * workload.target.f32_flops);
  if (workload.target.is_gpu()) {
    const auto keys = static_cast<int>(rule.key_size);
    const auto values = static_cast<int>(region.domain[2].value());
    const int window = static_cast<int>(shape_of(rule.snapshots)[2].value()) - keys * values;
    call.early_reads = {rule.operands[1], rule.operands[4], rule.operands[5], rule.operands[6], rule.snapshots};
    // A run changes the state, so candidates couldn't be compared.
    if (suits_chunks(region, rule))
      return native_candidate(writer, ChunkedDeltaRuleConfig{keys, values, window}, "", call, estimate_us);
    return native_candidate(writer, DeltaRuleConfig{static_cast<int>(round_up(values, kWarpSize))}, "", call,
                            estimate_us);
  }
  call.scratch_bytes = shape_of(rule.snapshots)[2] * size_of(DType::kF32);
  return {.name = CpuDeltaRuleConfig::kSkeleton.name,
          .launches = {writer.finish(ToolchainKind::kHost, CpuDeltaRuleConfig{}, call)},
          .estimate_us = estimate_us};
}

}  // namespace braze
