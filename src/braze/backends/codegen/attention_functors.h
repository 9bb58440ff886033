// The members of a generated `Region` struct that attention's skeletons call, most of them through
// kernels/attention_head.h.
#pragma once

#include "braze/backends/codegen/kernel_writer.h"

namespace braze {

// Where the sequences are, and what their queries see: write_product_sizes's members, keys() and the band; with
// kIsRagged, sequences() and cu_seqlens(); with kIsPaged, also the table and the cache, which is to be written if it
// `appends`.
void write_sequences(KernelWriter& writer, bool appends = false);

// score(i0, i1, i2, product), sink(i0), the constants of kernels/zeroed_rows.h, and kOnlyScales, which says that the
// score is the product times the positive kScale.
void write_scores(KernelWriter& writer);

// Those two, write_epilogue's members, and q(), k() and v(), each a Matrix. With pages there is only q().
void write_attention(KernelWriter& writer, int lanes);
std::vector<Matrix> attention_matrices(const Region& region);

// Whether the epilogue only stores, in the operands' type, and each 8 columns as an aligned vector.
bool only_stores_vectors(const Region& region);
// If so: result(i0, i1, i2), the address of vector i2.
void write_result_address(KernelWriter& writer);

// kHidesKeys and, if that is true, hides(i0, first_query, last_query, i2): true only if each of those queries gives the
// key a score of kHiddenScore or less, whatever finite number their product is. It sees through masks that depend on
// the key alone, comparisons of positions, and any logic over those.
void write_hidden_keys(KernelWriter& writer);

// For pages: kNewLanes, and query(), key() and value(), each of (i0, i1, i2, f32* vector).
void write_new_tokens(KernelWriter& writer);
int new_token_lanes(const Region& region);

// 0 if no sequence of the step can have more than so many tokens, or else 1.
Dim has_longer(const Region& region, int tokens);
// 0 if the region skips sequences of one token and the step has no others, or else 1.
Dim has_tile_work(const Region& region);
// The grid's share of kernels/attention_head.h's query_slots().
Dim query_tiles(const Region& region, int64_t tile_rows);

}  // namespace braze
