// What came of trying a candidate.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "braze/plan/plan.h"

namespace braze {

struct Measurement {
  double microseconds = 0;
  std::vector<GemmAlgorithm> algorithms;  // that were timed: one for each of its GemmCalls
  std::string why_dropped;                // empty if it wasn't. It follows "it": "crashed"
  bool is_lasting = true;                 // unless the machine was at fault, as when memory ran out

  bool is_dropped() const { return !why_dropped.empty(); }
};

// Dropped for what a compiler or a library said, of which it keeps the line that matters.
Measurement dropped_for(std::string_view what_happened, std::string_view message);

void to_json(nlohmann::json& json, const Measurement& measurement);
// Fails on anything that to_json couldn't have written.
void from_json(const nlohmann::json& json, Measurement& measurement);

}  // namespace braze
