// Finds, in attention's score program, a test for keys that are masked for a whole band of queries.
#pragma once

#include "braze/backends/codegen/kernel_writer.h"

namespace braze {

// kHidesKeys and, if that is true, hides(i0, first_query, last_query, i2): true only if each of those queries gives the
// key a score of kHiddenScore or less, whatever finite number their product is. It sees through masks that depend on
// the key alone, comparisons of positions, and any logic over those.
void write_hidden_keys(KernelWriter& writer);

}  // namespace braze
