// What a graph's matmuls would take on a GPU by estimate, with the kernels of one shape and at the same or another.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "braze/fusion/fusion.h"
#include "braze/tuner/tuner.h"

namespace braze {

// It weighs the same backends whatever the options and the machine's tools, so that all agree on the buckets.
class MatmulEstimates {
 public:
  struct Choices {
    SymbolValues shape;
    std::vector<std::pair<std::string, std::string>> winners;  // each one's backend and name
    double microseconds = 0;
  };

  MatmulEstimates(const FusedGraph& fused, const Target& target);

  Choices choose(SymbolValues shape) const;
  double microseconds_of(const Choices& choices, const SymbolValues& shape) const;

 private:
  const Target& target_;
  TuneOptions options_;
  std::vector<std::pair<const Region*, int>> regions_;  // each that differs, and how many do the same work
};

}  // namespace braze
