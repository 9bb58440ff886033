// Causal and sliding-window masks, as models spell them out, become attention's band.
#pragma once

#include "braze/fusion/region.h"

namespace braze {

// Moves each mask of the score program that only compares a key's position with the query's into the band. Kernels then
// skip the keys outside it, and mask only the tiles on its edges.
void find_key_band(Region& region);

}  // namespace braze
