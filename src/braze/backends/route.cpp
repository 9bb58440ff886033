#include "braze/backends/route.h"

#include "braze/backends/cpu/kernels/configs.h"
#include "braze/backends/native/kernels/reduction/configs.h"
#include "braze/backends/native/native.h"

namespace braze {
namespace {

KernelWriter writer_of_logits(const Region& region) {
  const Route& route = *region.as<Route>();
  KernelWriter writer(region);
  writer.add_member(
      fmt::format("  static constexpr int kExperts = {}, kChoices = {};\n", region.domain[1], route.choices));
  writer.add_size("tokens", region.domain[0]);
  writer.add_pointer("logits", writer.read_buffer(route.logits));
  return writer;
}

KernelWriter writer_of_result(const Region& region) {
  constexpr std::array<const char*, RouteOp::kParts> kParts{"chosen", "slots", "sorted_tokens", "sorted_experts"};
  const Route& route = *region.as<Route>();
  const RouteOp op{region.domain[1].value(), route.choices};
  KernelWriter writer = writer_of_logits(region);
  const std::string result = writer.written_buffer(route.result);
  writer.add_pointer("ends", result);
  for (int part = 0; part < RouteOp::kParts; ++part) {
    const Dim start = op.start_of(static_cast<RouteOp::Part>(part), region.domain[0]);
    writer.add_pointer(kParts[part], result + " + " + writer.integer(start));
  }
  return writer;
}

}  // namespace

Candidate route_candidate(const Region& region, const Workload& workload) {
  Candidate candidate{.name = RouteConfig::kSkeleton.name, .estimate_us = workload.estimate_us(region.bytes(), 0.1)};
  if (!workload.target.is_gpu()) {
    candidate.launches = {writer_of_result(region).finish(ToolchainKind::kHost, CpuRouteConfig{}, {.blocks = 1})};
    return candidate;
  }
  const Dim tokens = region.domain[0];
  const auto workspace = static_cast<int>(region.buffers.size());
  candidate.workspaces = {{DType::kI32, {tokens, region.as<Route>()->choices}}};
  Region both = region;
  both.buffers.push_back({candidate.workspaces[0]});

  KernelWriter choosing = writer_of_logits(both);
  KernelWriter sorting = writer_of_result(both);
  choosing.add_pointer("unsorted", choosing.written_buffer(workspace));
  // As a workspace, and no operand, since a bucket of one token has no launch that fills it.
  sorting.add_pointer("unsorted", sorting.written_buffer(workspace));
  const Dim has_many = min(max(tokens - RouteConfig::kFewTokens, 0), 1);
  candidate.launches = {native_launch(choosing, RouteConfig{.sorts = false},
                                      {.blocks = has_many * ceil_div(tokens, RouteConfig::kWarps)}),
                        native_launch(sorting, RouteConfig{.sorts = true}, {.blocks = region.domain[1]})};
  candidate.launches[0].suffix = " (choices)";
  return candidate;
}

}  // namespace braze
