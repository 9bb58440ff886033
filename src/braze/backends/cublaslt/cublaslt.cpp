// cuBLASLt's GEMM, with as much of the epilogue as it has: scale, bias, residual, then GELU's tanh form. Its ReLU
// may turn a NaN into 0, so that is left to the tail.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>

#include "braze/backends/gemm_costs.h"
#include "braze/backends/library_gemm.h"
#include "braze/backends/sliced_weight.h"

namespace braze {
namespace {

using enum Function;

// Follows the accumulator through the body for as long as each step is one that the library has.
class EpilogueMatcher {
 public:
  EpilogueMatcher(const Region& region, GemmCall& call)
      : region_(region), body_(region.body), users_(users_of(body_)), call_(call), value_(accumulator_of(body_)) {}

  // The last instruction that the call computes.
  int match(const Target& target) {
    if (call_.operand_type == DType::kE4M3) {
      // Only Hopper's kernels take vectors of scales.
      if (target.has_wgmma && match_scales() && is_half(call_.result_type)) {
        while (match_addend()) advance();
      }
      return value_;
    }
    // With an alpha of 0 the library doesn't multiply at all, and a NaN would be lost.
    if (const std::optional<double> factor = number_operand(kMul); factor && *factor != 0) {
      call_.alpha = *factor;
      advance();
    }
    while (match_addend()) advance();
    if (is_half(call_.result_type)) match_gelu();  // the library's tanh is approximate
    return value_;
  }

 private:
  void advance() { value_ = users_[value_][0]; }

  const Instruction* other_operand(Function function) const {
    if (users_[value_].size() != 1) return nullptr;
    const Instruction& user = body_[users_[value_][0]];
    if (!user.applies(function) || user.dtype != body_[value_].dtype) return nullptr;
    return &body_[user.operands[user.operands[0] == value_ ? 1 : 0]];
  }

  std::optional<double> number_operand(Function function) const {
    const Instruction* operand = other_operand(function);
    return operand != nullptr && operand->is<Literal>() ? std::optional(operand->as<Literal>()->real) : std::nullopt;
  }

  // As multiply_in_fp8 leaves them.
  bool match_scales() {
    const int product = value_;
    const auto vector_along = [&](int axis) -> std::optional<BufferRef> {
      const Instruction* factor = other_operand(kMul);
      const auto* load = factor != nullptr && factor->dtype == DType::kF32 ? factor->as<Load>() : nullptr;
      if (load == nullptr || load->offset != identity_index(region_.domain)[axis]) return std::nullopt;
      advance();
      return BufferRef{load->buffer};
    };
    const std::optional<BufferRef> rows = vector_along(1);
    const std::optional<BufferRef> columns = vector_along(2);
    if (!rows || !columns) {
      value_ = product;
      return false;
    }
    call_.row_scales = rows;
    call_.column_scales = columns;
    return true;
  }

  bool match_addend() {
    const Instruction* addend = other_operand(kAdd);
    const auto* load = addend != nullptr ? addend->as<Load>() : nullptr;
    if (load == nullptr || !addend->operands.empty() || addend->dtype != call_.result_type) return false;
    if (const auto bias = row_ref(region_, *load); bias && !call_.bias && call_.result_type != DType::kF64) {
      call_.bias = bias;
      return true;
    }
    if (call_.residual) return false;
    call_.residual = tile_ref(region_, load->buffer, load->offset);
    return call_.residual.has_value();
  }

  // Exporters spell GELU in many orders. Sums, products and tanh make an analytic function, so one that agrees with
  // GELU across its whole bend is GELU.
  void match_gelu() {
    constexpr std::array kPoints{-9.0, -4.0, -2.7, -1.9, -1.0, -0.4, 0.1, 0.6, 1.3, 2.2, 3.1, 5.0, 40.0, 3000.0};
    std::map<int, std::array<double, kPoints.size()>> curves{{value_, kPoints}};
    const auto known = [&](int id) { return curves.contains(id) || body_[id].is<Literal>(); };
    for (int id = value_ + 1; id < std::ssize(body_); ++id) {
      const Instruction& step = body_[id];
      const bool is_analytic = step.applies(kAdd) || step.applies(kMul) || step.applies(kTanh);
      if (!is_analytic || !std::ranges::all_of(step.operands, known)) continue;
      bool is_gelu = true;
      for (size_t point = 0; point < kPoints.size(); ++point) {
        std::array<double, 2> operands{};
        for (size_t i = 0; i < step.operands.size(); ++i) {
          const auto* literal = body_[step.operands[i]].as<Literal>();
          operands[i] = literal != nullptr ? literal->real : curves[step.operands[i]][point];
        }
        const double y = curves[id][point] = info_of(step.as<Apply>()->function).on_floats(operands.data());
        is_gelu &= std::abs(y - gelu_tanh(kPoints[point])) < 1e-4;
      }
      const auto stays_inside = [&](const auto& curve) {
        return curve.first == id ||
               std::ranges::all_of(users_[curve.first], [&](int user) { return curves.contains(user); });
      };
      if (!is_gelu || !std::ranges::all_of(curves, stays_inside)) continue;
      call_.activation = GemmCall::Activation::kGeluTanh;
      value_ = id;
      return;
    }
  }

  static double gelu_tanh(double x) {
    return x / 2 * (1 + std::tanh(std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x)));
  }

  const Region& region_;
  const ScalarProgram& body_;
  std::vector<std::vector<int>> users_;
  GemmCall& call_;
  int value_;
};

double estimate_us(const GemmCall& call, const PlannedLaunch& launch, const Workload& workload) {
  const GemmCosts& costs = workload.costs;
  const Target& target = workload.target;
  double rate = costs.library_f32_share * target.f32_flops;
  double memory_share = costs.library_memory_share;
  if (is_narrow(call.operand_type)) {
    int64_t alignment = 8;  // in elements, of every line
    for (const MatrixRef& matrix : {call.left, call.right, call.result}) {
      alignment = std::gcd(alignment, matrix.leading_stride.evaluate(workload.symbols));
    }
    // Either way it falls back on older kernels.
    const double share = costs.library_misaligned_share * (alignment > 1 ? 1.6 : 1);
    rate = (alignment < 8 ? share : costs.library_tensor_share) * target.tensor_flops;
    if (call.operand_type == DType::kE4M3) rate *= 2;
    if (alignment < 8) memory_share /= 2;
  }
  const bool starts_slowly = !is_narrow(call.operand_type) && workload(call.m) > 1;
  return costs.library_start_us + (starts_slowly ? costs.library_f32_start_us : 0) +
         blended(workload.roofline_us(launch.bytes, memory_share), 1e6 * workload(launch.flops) / rate,
                 costs.library_blend);
}

Candidate gemm_into(const Region& region, const Workload& workload, DType result_type) {
  // What NVIDIA advises for Hopper, and for the cards before it.
  const int64_t workspace_bytes = workload.target.cublaslt_workspace_bytes;
  Candidate candidate{.workspaces = {{DType::kU8, {workspace_bytes}}}, .libraries = {kCublasLtLibrary}};
  GemmCall call{.operand_type = region.matrix_type(),
                .result_type = result_type,
                .batch = region.domain[0],
                .m = region.domain[1],
                .n = region.domain[2],
                .k = region.depth(),
                .left = matrix_ref(region, 0),
                .right = matrix_ref(region, 1),
                .workspace = static_cast<int>(region.buffers.size())};
  const int last = EpilogueMatcher(region, call).match(workload.target);
  // Unscaled, it may need more range than the region's result has.
  if (call.operand_type == DType::kE4M3 && !call.row_scales)
    call.result_type = result_type = region.matmul().product_type;
  Handover handover = hand_over(region, workload, last, result_type, candidate);
  call.result = handover.result;

  PlannedLaunch launch{.call = call,
                       .reads = call.buffers_read(),
                       .writes = {call.result.data.buffer, call.workspace},
                       .instructions = std::move(handover.instructions),
                       .flops = region.flops()};
  launch.bytes = call.batch * (call.m + call.n) * call.k * size_of(call.operand_type) +
                 product(region.domain) * (size_of(result_type) * (call.residual ? 2 : 1));
  candidate.name = fmt::format("gemm to {}", name_of(result_type));
  candidate.estimate_us = estimate_us(call, launch, workload);
  candidate.launches = {std::move(launch)};
  if (handover.tail) {
    candidate.name += " and a tail";
    candidate.estimate_us += handover.tail->estimate_us;
    candidate.launches.push_back(std::move(handover.tail->launches[0]));
  }
  return candidate;
}

// The heuristic's first answer is often not its fastest. All have one estimate, so the first wins where none is timed.
std::vector<Candidate> with_each_algorithm(const std::vector<Candidate>& gemms) {
  constexpr int kAlgorithms = 4;
  std::vector<Candidate> candidates = gemms;
  for (int rank = 1; rank < kAlgorithms; ++rank) {
    for (Candidate candidate : gemms) {
      candidate.name += fmt::format(", algorithm {}", rank + 1);
      std::get<GemmCall>(candidate.launches.front().call).algorithm.rank = rank;
      candidates.push_back(std::move(candidate));
    }
  }
  return candidates;
}

}  // namespace

std::vector<Candidate> propose_cublaslt(const Region& region, const Workload& workload) {
  if (!region.is<MatMul>() || !is_float(region.matrix_type()) || !has_depth(region)) return {};
  if (region.products_per_point() > 1) return products_and_tail(region, workload, propose_cublaslt);
  if (region.packed()) return dequantizing_gemms(region, workload);
  if (region.matrix_type() == DType::kE4M3) {
    constexpr int64_t kAlignment = 16;
    if (!exact_div(region.columns(), kAlignment)) return {};
    const DType stored = region.body.back().dtype;
    return with_each_algorithm({gemm_into(region, workload, is_half(stored) ? stored : DType::kF32)});
  }
  const DType wide = compute_type(region.matrix_type());
  std::vector<Candidate> candidates;
  if (region.matmul().product_type == region.matrix_type())
    candidates.push_back(gemm_into(region, workload, region.matmul().product_type));
  const auto stores_wide = [&](const Instruction& instruction) {
    return instruction.is<Store>() && instruction.dtype == wide;
  };
  if (candidates.empty() || (wide != region.matmul().product_type && std::ranges::any_of(region.body, stores_wide))) {
    candidates.push_back(gemm_into(region, workload, wide));
  }
  return with_each_algorithm(candidates);
}

}  // namespace braze
