// Splits a model's shapes into ranges that each get their own kernels.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "braze/fusion/fusion.h"
#include "braze/plan/plan.h"
#include "braze/support/target.h"

namespace braze {

// What kernels are most sensitive to: the rows of the largest matmul with a weight, which is batch x tokens.
Dim bucket_key(const FusedGraph& fused);

// Where buckets end: geometric, and closer together for packed weights and for a language model's entry points.
std::span<const int64_t> row_limits(std::string_view entry_point, const FusedGraph& fused);

// Buckets of entry.rows with no launches yet, the last open-ended. One of `preferred`, the user's
// --opt-shape, is the typical shape of the bucket that it falls in, and two that fall in one split it.
std::vector<Bucket> make_buckets(const EntryPoint& entry, const Target& target, std::span<const SymbolValues> preferred,
                                 std::span<const int64_t> ends);

// For each of the entry point's buckets, shapes that are spread over its rows below the typical one. A bucket whose
// typical shape is one of `preferred` has none.
std::vector<std::vector<SymbolValues>> lesser_shapes(const EntryPoint& entry, std::span<const SymbolValues> preferred);

// The ends of row_limits, and others between them: wherever the matmuls' kernels for more rows would, by estimate, lose
// much to kernels of its own. So a small model gains none, and a large one has no steps in its time.
std::vector<int64_t> refined_limits(const EntryPoint& entry, const FusedGraph& fused, const Target& target,
                                    std::span<const int64_t> ends);

}  // namespace braze
