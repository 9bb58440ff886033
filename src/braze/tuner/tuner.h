// Chooses a candidate for each region and bucket.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "braze/backends/backend.h"

namespace braze {

// One decision to make. Regions that do the same work share it.
struct Problem {
  const Region* region = nullptr;
  SymbolValues symbols;
};

struct Choice {
  Candidate winner;
  std::string reason;
  std::vector<Rival> rivals;  // the best first
};

// `backends` are those to choose among. A region that none of them takes goes to the target's complete backend.
std::vector<Choice> choose(std::span<const Problem> problems, const Target& target,
                           std::span<const Backend* const> backends);

}  // namespace braze
