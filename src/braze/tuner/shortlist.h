// Decides, by estimate, which candidates are worth building and measuring.
#pragma once

#include <span>

#include "braze/tuner/candidate_set.h"

namespace braze {

// Marks the candidates that have a chance, as far as the effort's slow builds reach. It looks at no measurement, so
// that a second compile finds in the cache all that it asks for.
void shortlist(std::span<CandidateSet* const> sets, const Effort& effort);

// If all of a set's shortlist was dropped, adds the best of the rest.
void extend_shortlist(CandidateSet& set);

}  // namespace braze
