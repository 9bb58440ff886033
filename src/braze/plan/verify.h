// Proves that nothing in a Plan that may run concurrently writes bytes that another part reads or writes, and that all
// that is read has been written. It goes by the buffers that each launch lists, and shares no code with what planned
// them.
#pragma once

#include <optional>
#include <string>

#include "braze/plan/arena.h"

namespace braze {

// The first flaw that find_flaw sees, or else the first hazard. The arena is planned and checked at each bucket's
// typical shape, and at its smallest and largest.
std::optional<std::string> find_hazard(const Plan& plan);

// The same for one layout of the arena.
std::optional<std::string> find_hazard(const Bucket& bucket, const SymbolValues& symbols, const ArenaLayout& layout);

}  // namespace braze
