// The members of a generated `Region` struct that each kind of skeleton calls. Indices along a vectorised axis count
// vectors of `lanes` elements.
#pragma once

#include "braze/backends/codegen/kernel_writer.h"

namespace braze {

// vectors(), and operator()(i0).
void write_pointwise(KernelWriter& writer, int lanes);

// How a row that is kept in registers is loaded.
enum class RowLoads : uint8_t {
  kTogether,  // with all that later passes need, so that it waits for memory once
  kAlone,     // which takes fewer registers
  kStreamed,  // together, and kept out of the caches, which leaves them to the result
};

// rows(), vectors() in a row, and operator()(row) for a reduction or a scan. The skeleton's `row` has:
//   index                     which row it is
//   begin()                   waits for the launch before; until then only weights are read
//   for_each(body)            calls body(slot, i1) for this thread's share of the row
//   total<Fold, T>()          a running fold, with add(lane, x)
//   fold(total)               the whole row's, for every thread
//   prefix(total)             for a scan: the running fold up to this thread's share
//   is_leader()               true for one thread of the row
// With `slots` above 0, a thread has at most that many vectors, and keeps them between passes: a row is read once.
// Returns the buffers that it reads before begin().
std::vector<int> write_rows(KernelWriter& writer, int lanes, int slots, RowLoads loads = RowLoads::kTogether);

// How many of a matmul's neighbouring products are best finished together: a power of two, up to `most`.
int matmul_lanes(const Region& region, int most = 8);

// Operand and Accumulator; batches(), rows(), columns(), depth(); left() and right() given the batch, each a Matrix, or
// with kHasPackedWeights the right one a PackedMatrix named Weights; and finish(i0, i1, i2, accumulated) for kLanes
// products.
void write_matmul(KernelWriter& writer, int lanes);

// The same for a kernel that hides the latency of its epilogue's loads: fetch(i0, i1, i2) starts them and returns a
// Fetched, which finish takes as a last argument.
void write_pipelined_matmul(KernelWriter& writer, int lanes);

// stage(row, staged): runs `rows`, a matmul's prologue, as write_rows would, but for storing the row at `staged`. Also
// vectors(). Returns the buffers that it reads before begin().
std::vector<int> write_prologue(KernelWriter& writer, Region rows, int lanes, int slots);

// The same as write_matmul with q(), k() and v(), and also keys(), score(i0, i1, i2, product), the constants of
// kernels/zeroed_rows.h, and kOnlyScales, which says that the score is the product times the positive kScale.
void write_attention(KernelWriter& writer, int lanes);

// kHidesKeys and, if that is true, hides(i0, first_query, last_query, i2): true only if each of those queries gives the
// key a score of kHiddenScore or less, whatever finite number their product is. It sees through masks that depend on
// the key alone, comparisons of positions, and any logic over those.
void write_hidden_keys(KernelWriter& writer);

// What kernels/kv_cache.h asks of a region with a cache: its sizes, kScale, places() and cache(), which is to be
// written if it `appends`. With a cache, write_attention gives that, queries() from the region's last buffer, and
// finish().
void write_cache(KernelWriter& writer, bool appends);

// kNewLanes, and query(), key() and value(), each of (i0, i1, i2, f32* vector).
void write_new_tokens(KernelWriter& writer);
int new_token_lanes(const Region& region);

// kLanes, and finish(i0, i1, i2, accumulated).
void write_epilogue(KernelWriter& writer, int lanes);

}  // namespace braze
