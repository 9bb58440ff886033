// Decides, by estimate, which candidates are worth building and measuring.
#pragma once

#include <span>

#include "braze/tuner/contest.h"

namespace braze {

// Marks the entrants that have a chance, as far as the effort's slow builds reach. It looks at no verdict, so that a
// second compile finds in the cache all that it asks for.
void shortlist(std::span<Contest* const> contests, const Effort& effort);

// If all of a contest's shortlist was dropped, adds the best of the rest.
void call_up_reserve(Contest& contest);

}  // namespace braze
