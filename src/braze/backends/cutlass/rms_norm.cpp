#include "braze/backends/cutlass/rms_norm.h"

#include <bit>
#include <climits>
#include <numeric>

namespace braze {
namespace {

using enum Function;

struct RmsNorm {
  int x = 0;  // buffers
  int gain = 0;
  int result = 0;
  float epsilon = 0;
};

// Each step peels one instruction off `rest`, and fails once and for all if it isn't there.
class Peeler {
 public:
  Peeler(const ScalarProgram& body, int root) : body_(body), rest_(&body[root]) {}

  bool matches() const { return rest_ != nullptr; }

  // The operand that is a `Kind`. The other becomes the rest.
  template <class Kind>
  const Instruction* beside(Function function) {
    for (size_t side = 0; matches() && rest_->applies(function) && side < 2; ++side) {
      const Instruction& operand = body_[rest_->operands[side]];
      if (!operand.is<Kind>()) continue;
      rest_ = &body_[rest_->operands[1 - side]];
      return &operand;
    }
    return rest_ = nullptr;
  }

  template <class Test>
  void through(const Test& test) {
    rest_ = matches() && test(*rest_) ? &body_[rest_->operands[0]] : nullptr;
  }

  bool is(const Instruction* instruction) const { return matches() && rest_ == instruction; }

 private:
  const ScalarProgram& body_;
  const Instruction* rest_;
};

std::optional<RmsNorm> match(const Region& region) {
  const std::vector<int> stores = stores_of(region.body);
  const int64_t width = region.domain[1].constant().value_or(0);
  if (stores.size() != 1 || width < 2 || width > INT_MAX - 1024) return std::nullopt;
  const Instruction& store = region.body[stores[0]];
  Peeler peeler(region.body, store.operands[0]);
  const Instruction* gain = peeler.beside<Load>(kMul);
  const Instruction* x = peeler.beside<Load>(kMul);
  peeler.through([](const Instruction& step) { return step.applies(kRsqrt); });
  const Instruction* epsilon = peeler.beside<Literal>(kAdd);
  const Instruction* scale = peeler.beside<Literal>(kMul);
  peeler.through(
      [](const Instruction& step) { return step.is<Fold>() && step.as<Fold>()->reduction == Reduction::kSum; });
  if (peeler.beside<Load>(kMul) != x || !peeler.is(x)) return std::nullopt;

  const Index at = identity_index(region.domain);
  const auto is_plain = [&](const Instruction& access, Dim offset) {
    return access.dtype == store.dtype && *access.expression() == offset &&
           (access.is<Store>() || access.operands.empty());
  };
  const Dim dense = linearize(at, region.domain);
  const bool is_mean =
      static_cast<float>(scale->as<Literal>()->real) == static_cast<float>(1.0 / static_cast<double>(width));
  if (!is_mean || store.dtype == DType::kF64 || !is_plain(store, dense) || !is_plain(*x, dense) ||
      !is_plain(*gain, at[1])) {
    return std::nullopt;
  }
  return RmsNorm{x->as<Load>()->buffer, gain->as<Load>()->buffer, store.as<Store>()->buffer,
                 static_cast<float>(epsilon->as<Literal>()->real)};
}

}  // namespace

std::vector<Candidate> cutlass_rms_norm(const Region& region, const Workload& workload) {
  const std::optional<RmsNorm> norm = match(region);
  if (!norm) return {};
  const std::string text = fmt::format(
      "#include \"braze/backends/cutlass/kernels/rms_norm.cuh\"\n\nnamespace braze {{\n\n"
      "BRAZE_LIBRARY_ENTRY(rms_norm<{}>)\n\n}}  // namespace braze\n",
      name_of(region.buffers[norm->x].type.dtype));
  PlannedLaunch launch{.call = LibraryCall{.arguments = {BufferRef{norm->result}, BufferRef{norm->x},
                                                         BufferRef{norm->gain}, region.domain[0], region.domain[1],
                                                         Dim(std::bit_cast<uint32_t>(norm->epsilon))},
                                           .work = region.domain[0]},
                       .source = KernelSource{ToolchainKind::kNvcc, "rms_norm", text, /*build_seconds=*/5},
                       .reads = {norm->x, norm->gain},
                       .writes = {norm->result},
                       .instructions = std::vector<int>(region.body.size()),
                       .flops = region.flops(),
                       .bytes = region.bytes()};
  std::iota(launch.instructions.begin(), launch.instructions.end(), 0);
  // It reads a row twice.
  return {{.name = "rms_norm",
           .launches = {std::move(launch)},
           .estimate_us = 0.5 + workload.estimate_us(region.bytes(), 0.65)}};
}

}  // namespace braze
