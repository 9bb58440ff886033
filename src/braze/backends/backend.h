// A backend answers one question: in which ways can this region run, at this shape, on this target?
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braze/backends/toolchain.h"
#include "braze/fusion/region.h"
#include "braze/plan/plan.h"
#include "braze/support/target.h"

namespace braze {

// One launch. Buffers are numbered as the region's are, with the candidate's workspaces after them, and fault sites as
// the region's are.
struct PlannedLaunch {
  decltype(Launch::call) call;
  std::optional<KernelSource> source;  // of the kernel that it calls
  std::vector<int> reads;
  std::vector<int> writes;
  std::string suffix;  // tells the launches of one region apart: " (tail)"
  // The instructions of the region's body that it performs, and whether it performs the anchor's products.
  std::vector<int> instructions;
  bool runs_anchor = true;
  Dim flops;
  Dim bytes;
  std::vector<int> members;   // those of a horizontal fusion that it runs
  bool runs_prologue = true;  // if the region has one, or the programs of its new tokens
  // Of a grouped matmul that signals late: an argument that, set to 1, makes it read the groups' ends before it waits,
  // and signal at once.
  std::optional<size_t> settled_ends_flag;
};

// A way to run the whole region, for every shape.
struct Candidate {
  std::string name;  // unique among the backend's candidates for the region
  std::vector<TensorType> workspaces;
  std::vector<PlannedLaunch> launches;
  double estimate_us = 0;
  std::vector<std::string> libraries;  // that the runtime must load
  std::string backend;                 // filled in by Backend::candidates
  bool rewrites_weights = false;       // into a workspace, on every run
  bool is_outclassed = false;          // on this target, another kind of kernel has always been faster
  bool is_plain = false;               // a GPU's matmul or attention for every case. Filled in by Backend::candidates
};

struct GemmCosts;
extern const GemmCosts kGemmCosts;

// The shape to choose for.
struct Workload {
  const Target& target;
  const SymbolValues& symbols;
  const GemmCosts& costs = kGemmCosts;
  // If set, the matmuls' configs are those for this other shape, and only their estimates are for `symbols`.
  const SymbolValues* configured_for = nullptr;

  Workload for_configs() const { return {target, configured_for != nullptr ? *configured_for : symbols, costs}; }
  double operator()(Dim dim) const { return static_cast<double>(dim.evaluate(symbols)); }
  // The slower of memory, at the given share of the target's peak, and arithmetic.
  double roofline_us(Dim bytes, double memory_share, Dim flops = 0, double flops_per_second = 1) const;
  // That, and the launch.
  double estimate_us(Dim bytes, double memory_share, Dim flops = 0, double flops_per_second = 1) const;
};

struct Backend {
  enum class Operands : uint8_t { kAsTheyAre, kAligned, kAlignedAlongDepth };

  std::string_view name;
  bool is_for_gpu;
  // Whether it has a candidate for every region. Its first is then the plainest, which others are checked against.
  bool is_complete;
  std::vector<Candidate> (*propose)(const Region&, const Workload&);
  // If it needs tools that a machine may lack: what is missing here and how to get it, or else nothing.
  std::optional<std::string> (*why_missing)() = nullptr;
  // Whether a kernel takes many seconds to build, which pays only if it is then measured.
  bool is_slow_to_build = false;
  // Whether `propose` takes a region with a prologue. It then gives only the candidates that run it inside the matmul.
  bool takes_prologues = false;
  // What its fast matmuls need. Where the operands aren't so, it is also asked about staged copies of them.
  Operands operands = Operands::kAsTheyAre;

  // For a region with a prologue, they start with those of the matmul alone, each after a launch of the prologue.
  std::vector<Candidate> candidates(const Region& region, const Workload& workload) const;
};

std::span<const Backend> all_backends();

std::vector<Candidate> propose_native(const Region& region, const Workload& workload);
std::vector<Candidate> propose_cutlass(const Region& region, const Workload& workload);
std::vector<Candidate> propose_cublaslt(const Region& region, const Workload& workload);
std::vector<Candidate> propose_cpu(const Region& region, const Workload& workload);

std::optional<std::string> why_cutlass_is_missing();

}  // namespace braze
