// Made-up sequences and groups, for estimating and measuring work whose lengths are known only at run time.
#pragma once

#include <map>
#include <vector>

#include "braze/fusion/region.h"

namespace braze {

struct TypicalSequence {
  int64_t rows;
  int64_t keys;
};

// They share the tokens evenly. With pages, the first fills the table and the others are up to eight times shorter, so
// that a kernel which balances its work badly shows it. Dense keys are one sequence.
std::vector<TypicalSequence> typical_sequences(const Region& attention, const SymbolValues& symbols);

// The contents of the buffers that describe those, or a grouped matmul's groups, by buffer. None for another kind of
// region.
std::map<int, std::vector<int64_t>> typical_lengths(const Region& region, const SymbolValues& symbols);

}  // namespace braze
