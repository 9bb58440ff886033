// The user's options, checked and resolved.
#pragma once

#include <vector>

#include "braze/backends/backend.h"
#include "braze/compiler/compiler.h"
#include "braze/passes/passes.h"

namespace braze {

struct Settings {
  const Target& target;
  PrecisionOptions precision;
  std::vector<const Backend*> backends;
  int jobs = 1;
};

// Fails on a value that isn't one of the option's, and says which target `auto` has chosen.
Settings resolve(const CompileOptions& options);

}  // namespace braze
