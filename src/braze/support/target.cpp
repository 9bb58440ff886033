#include "braze/support/target.h"

#include <array>

#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr int64_t kKiB = 1024;

// The typical cards are an A100, an A10, an L40S and an H100.
constexpr std::array<Target, 5> kTargets{{
    {"cpu", 0, 0, 8, 40e9, 400e9, 400e9},
    {"sm_80", 80, 163 * kKiB, 108, 1.9e12, 19.5e12, 312e12},
    {"sm_86", 86, 99 * kKiB, 72, 0.6e12, 31e12, 125e12},
    {"sm_89", 89, 99 * kKiB, 142, 0.86e12, 91e12, 362e12},
    {"sm_90", 90, 227 * kKiB, 132, 3.35e12, 67e12, 990e12},
}};

}  // namespace

std::span<const Target> all_targets() { return kTargets; }

const Target& target_named(std::string_view name) {
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
  }
  fail("unknown target {}. Choose one of {}.", in_quotes(name),
       join(kTargets, ", ", [](const Target& target) { return target.name; }));
}

const Target* best_target_for(int device_capability) {
  const Target* best = nullptr;
  for (const Target& target : kTargets) {
    if (target.is_gpu() && target.runs_on(device_capability)) best = &target;
  }
  return best;
}

}  // namespace braze
