#include "braze/backends/route.h"

#include "braze/backends/cpu/kernels/configs.h"
#include "braze/backends/native/kernels/reduction/configs.h"
#include "braze/backends/native/native.h"

namespace braze {

Candidate route_candidate(const Region& region, const Workload& workload) {
  const Route& route = *region.as<Route>();
  const Dim tokens = region.domain[0];
  const RouteOp op{region.domain[1].value(), route.choices};
  KernelWriter writer(region);
  writer.add_member(fmt::format("  static constexpr int kExperts = {}, kChoices = {};\n", op.experts, op.choices));
  writer.add_size("tokens", tokens);
  writer.add_pointer("logits", writer.read_buffer(route.logits));
  const std::string result = writer.written_buffer(route.result);
  writer.add_pointer("ends", result);
  constexpr std::array<const char*, RouteOp::kParts> kParts{"chosen", "slots", "sorted_tokens", "sorted_experts"};
  for (int part = 0; part < RouteOp::kParts; ++part) {
    writer.add_pointer(kParts[part], result + " + " + writer.integer(op.start_of(RouteOp::Part(part), tokens)));
  }

  Candidate candidate{.name = RouteConfig::kSkeleton.name, .estimate_us = workload.estimate_us(region.bytes(), 0.1)};
  if (!workload.target.is_gpu()) {
    candidate.launches = {writer.finish(ToolchainKind::kHost, CpuRouteConfig{}, {.blocks = 1})};
    return candidate;
  }
  const Dim has_many = min(max(tokens - RouteConfig::kFewTokens, 0), 1);
  PlannedLaunch choosing =
      native_launch(writer, RouteConfig{.sorts = false}, {.blocks = has_many * ceil_div(tokens, RouteConfig::kWarps)});
  choosing.suffix = " (choices)";
  PlannedLaunch sorting = native_launch(writer, RouteConfig{.sorts = true}, {.blocks = op.experts});
  sorting.reads.push_back(route.result);
  candidate.launches = {std::move(choosing), std::move(sorting)};
  return candidate;
}

}  // namespace braze
