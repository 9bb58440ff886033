// Where a model's time goes, launch by launch. docs/profiling.md is the manual.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "braze/profiler/attribution.h"
#include "braze/profiler/limits.h"
#include "braze/profiler/timed_inputs.h"
#include "braze/runtime/model.h"
#include "braze/runtime/timing.h"

namespace braze {

// Work, and the time charged for it: one launch's, or the sum over several.
struct Cost {
  double microseconds = 0;
  double flops = 0;
  double bytes = 0;
  Unit unit = Unit::kF32;
};

// A Cost against the Limits. A field is empty where the time is 0, or the limit unknown.
struct Rates {
  std::optional<double> bytes_per_second;
  std::optional<double> flops_per_second;
  std::optional<double> of_bandwidth;
  std::optional<double> of_flops;
};
Rates rates_of(const Cost& cost, const Limits& limits);

struct ProfiledLaunch {
  std::string name;
  std::string backend;
  std::string reason;
  std::string result;  // the type that it writes: "f16[3072, 1024]"
  std::vector<std::string> nodes;
  std::vector<DeviceKernel> kernels;
  Cost cost;
  int kind = 0;  // in Profile::kinds
};

// The launches with one name and backend that do the same work, as each layer's do.
struct LaunchKind {
  std::vector<int> launches;
  std::string where;  // what their nodes' names share: "/encoder/layer.*/output/dense/MatMul"
  Cost cost;
};

struct Profile {
  std::string target;
  std::string device;
  SymbolValues dims;
  std::string method;              // "cupti", "events" or "clock"
  std::vector<std::string> notes;  // what a reader must know to trust the figures
  Timing unprofiled;
  Limits limits;
  Timeline timeline;
  std::vector<ProfiledLaunch> launches;  // as in the timeline, and in the bucket
  std::vector<LaunchKind> kinds;         // the costliest first

  double share_of(const Cost& cost) const { return timeline.own() > 0 ? cost.microseconds / timeline.own() : 0; }
};

// `ordinal` is the model's GPU, and `method` "auto", "cupti" or "events".
Profile profile_model(const Model& model, const TimedInputs& timed, int ordinal, std::string_view method);

// Fills in the kinds from the launches.
void group_launches(Profile& profile);

}  // namespace braze
