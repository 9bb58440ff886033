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
//   fold(total)               the whole row's, from each thread's Total, for every thread
//   prefix(total)             for a scan: the running fold up to this thread's share
//   is_leader()               true for one thread of the row
// With `slots` above 0, a thread has at most that many vectors, and keeps them between passes: a row is read once.
// Returns the buffers that it reads before begin().
std::vector<int> write_rows(KernelWriter& writer, int lanes, int slots, RowLoads loads = RowLoads::kTogether);

// How many of a matmul's neighbouring products are best finished together: a power of two, up to `most`.
int matmul_lanes(const Region& region, int most = 8, int64_t vector_bytes = 16);

// Operand and Accumulator; batches(), rows(), columns(), depth(); left() and right() given the batch, each a Matrix, or
// with kHasPackedWeights the right one a PackedMatrix named Weights; and finish(i0, i1, i2, accumulated) for kLanes
// products.
void write_matmul(KernelWriter& writer, int lanes);
// As kernels/row_tiles.h counts them.
Dim row_slots(const Region& region, int64_t tile_rows);

// The same for a kernel that hides the latency of its epilogue's loads: fetch(i0, i1, i2) starts them and returns a
// Fetched, which finish takes as a last argument.
void write_pipelined_matmul(KernelWriter& writer, int lanes);

// stage(row, copy, staged): runs `rows`, a matmul's prologue, as write_rows would, but stores the left operand's row at
// `staged`, and only copy 0 stores anything else. Also vectors(). Returns the buffers that it reads before begin().
std::vector<int> write_prologue(KernelWriter& writer, Region rows, int lanes, int slots);

// The parts of write_matmul that attention shares. Operand and Accumulator; batches(), rows(), columns() and depth().
void write_product_sizes(KernelWriter& writer);
// name(i0), a Matrix.
void write_matrix(KernelWriter& writer, std::string_view name, const Matrix& matrix);
// kLanes, and finish(i0, i1, i2, accumulated).
void write_epilogue(KernelWriter& writer, int lanes);

}  // namespace braze
