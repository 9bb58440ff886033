// The made-up data that candidates are checked and timed on.
#pragma once

#include <optional>

#include "braze/plan/plan.h"
#include "braze/support/tensor.h"
#include "braze/tuner/protocol.h"

namespace braze::worker {

// Random values to fill `buffer` with, over and over if it is large. They depend on the arguments alone. If the region
// checks indices, `index_limit` is the least extent that it checks them against.
Tensor random_pattern(const Buffer& buffer, std::optional<int64_t> index_limit, uint64_t seed);

// The same for buffer `id` of a request, if it is one of `weight`'s. The padding gets random values too.
std::optional<Tensor> quantized_pattern(const Buffer& buffer, int id, const QuantizedBuffers& weight);

}  // namespace braze::worker
