// CUTLASS's multistage main loop (cp.async, ldmatrix, mma.sync), a tile to a block. In the epilogue each warp turns its
// accumulators through shared memory, 16 rows at a time, so that every access to global memory is of 16 bytes.
#pragma once

#include <cutlass/gemm/threadblock/default_mma.h>

#include "braze/backends/cutlass/kernels/gemm.cuh"

namespace braze {

constexpr int kLanes = 8;

struct Vector {
  f32 lanes[kLanes];
};

template <class Input>
BRAZE_FN Vector load_input(const Strided& input, int batch, int row, int column) {
  const auto* data = input.in_batch<const typename Input::Element>(batch);
  Vector vector;
  if constexpr (Input::kExtent == Extent::kTile) {
    load<kLanes, kLanes>(vector.lanes, data + row * input.leading_stride + column);
  } else if constexpr (Input::kExtent == Extent::kRow) {
    load<kLanes, kLanes>(vector.lanes, data + column);
  } else {
    BRAZE_LANES(kLanes) vector.lanes[lane] = read(Input::kExtent == Extent::kColumn ? data + row : data);
  }
  return vector;
}

template <class Gemm, class... Vectors>
BRAZE_FN Vector finish_lanes(const Vectors&... operands) {
  Vector results;
  BRAZE_LANES(kLanes) results.lanes[lane] = Gemm::finish(operands.lanes[lane]...);
  return results;
}

template <class Gemm, class... Inputs, size_t... kPlaces>
BRAZE_FN Vector finish_vector(const Call<Gemm>& call, const Vector& accumulated, int batch, int row, int column,
                              InputList<Inputs...>, std::index_sequence<kPlaces...>) {
  return finish_lanes<Gemm>(accumulated, load_input<Inputs>(call.operands[kPlaces], batch, row, column)...);
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads)
    ampere_gemm(const __grid_constant__ typename Kernel::Parameters parameters) {
#ifdef __CUDA_ARCH__  // spares the host's pass from instantiating the kernel
  extern __shared__ __align__(128) char shared[];
  Kernel::compute_tile(parameters, *reinterpret_cast<typename Kernel::Shared*>(shared));
#endif
}

template <class Schedule, class Gemm>
struct Skeleton {
  using Operand = CutlassType<typename Gemm::Operand>;
  static constexpr int kWarpRows = Schedule::kRows / Schedule::kWarpsDown;
  static constexpr int kWarpColumns = Schedule::kColumns / Schedule::kWarpsAcross;
  static constexpr int kWarps = Schedule::kWarpsDown * Schedule::kWarpsAcross;
  static constexpr int kThreads = kWarps * kWarpSize;
  using Instruction = cutlass::gemm::GemmShape<16, 8, 16>;

  using MainLoop = typename cutlass::gemm::threadblock::DefaultMma<
      Operand, typename Gemm::Left, kLanes, Operand, typename Gemm::Right, kLanes, f32, RowMajor,
      cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
      cutlass::gemm::GemmShape<Schedule::kRows, Schedule::kColumns, Schedule::kDepth>,
      cutlass::gemm::GemmShape<kWarpRows, kWarpColumns, Schedule::kDepth>, Instruction, Schedule::kStages,
      cutlass::arch::OpMultiplyAdd>::ThreadblockMma;
  using Accumulators = typename MainLoop::FragmentC;

  // The padding puts the four rows that half a warp writes in different banks.
  using Slab = f32[Instruction::kM][kWarpColumns + 8];
  union Shared {
    typename MainLoop::SharedStorage stages;
    Slab slabs[kWarps];
  };
  static_assert(sizeof(Shared) <= Schedule::kMostSharedBytes);

  struct Parameters {
    Call<Gemm> call;
    typename MainLoop::IteratorA::Params left;
    typename MainLoop::IteratorB::Params right;
    int tiles_down;
    int tiles_across;
  };

  static const char* enqueue(const Call<Gemm>& call, cudaStream_t stream, bool /*uses_pdl*/) {
    const Parameters parameters{
        call, typename Gemm::Left(call.left.leading_stride), typename Gemm::Right(call.right.leading_stride),
        cutlass::ceil_div(int(call.rows), Schedule::kRows), cutlass::ceil_div(int(call.columns), Schedule::kColumns)};
    const i64 blocks = call.batches * parameters.tiles_down * parameters.tiles_across;
    if (blocks > INT_MAX) return "the result has more tiles than a grid has blocks";
    return launch(ampere_gemm<Skeleton>, {unsigned(blocks), kThreads, sizeof(Shared), stream, nullptr, 0}, parameters);
  }

  static BRAZE_FN void compute_tile(const Parameters& parameters, Shared& shared) {
    // Blocks go down a band of tiles before they go across, so that a wave's operands fit in L2.
    constexpr int kBand = 8;
    const Call<Gemm>& call = parameters.call;
    const int tiles = parameters.tiles_down * parameters.tiles_across;
    const int batch = blockIdx.x / tiles;
    const int band_top = blockIdx.x % tiles / (kBand * parameters.tiles_across) * kBand;
    const int band_height = op::min(kBand, parameters.tiles_down - band_top);
    const int in_band = blockIdx.x % tiles - band_top * parameters.tiles_across;
    const int top = (band_top + in_band % band_height) * Schedule::kRows;
    const int left = in_band / band_height * Schedule::kColumns;

    const int thread = threadIdx.x;
    const int warp = cutlass::canonical_warp_idx_sync();
    const int depth = int(call.depth);
    const typename MainLoop::IteratorA a(parameters.left, call.left.template in_batch<Operand>(batch),
                                         {int(call.rows), depth}, thread, {top, 0});
    const typename MainLoop::IteratorB b(parameters.right, call.right.template in_batch<Operand>(batch),
                                         {depth, int(call.columns)}, thread, {0, left});
    Accumulators accumulators;
    accumulators.clear();
    // It ends with its copies drained and a barrier, so the slabs may take the stages' place.
    MainLoop(shared.stages, thread, warp, thread % kWarpSize)(cutlass::ceil_div(depth, Schedule::kDepth), accumulators,
                                                              a, b, accumulators);
    finish_warp(call, accumulators, shared.slabs[warp], batch, top + warp % Schedule::kWarpsDown * kWarpRows,
                left + warp / Schedule::kWarpsDown * kWarpColumns);
  }

  static BRAZE_FN void finish_warp(const Call<Gemm>& call, const Accumulators& accumulators, Slab& slab, int batch,
                                   int top, int left) {
    constexpr int kSlabs = kWarpRows / Instruction::kM;
    constexpr int kVectorsAcross = kWarpColumns / kLanes;
    constexpr int kRowsAtOnce = kWarpSize / kVectorsAcross;
    constexpr int kSteps = Instruction::kM / kRowsAtOnce;
    const int lane = threadIdx.x % kWarpSize;
    const int my_row = lane / kVectorsAcross;
    const int my_column = lane % kVectorsAcross * kLanes;
    const int rows = int(call.rows);
    const int columns = int(call.columns);
    auto* result = call.result().template in_batch<typename Gemm::Result>(batch) + left + my_column;

    BRAZE_UNROLL for (int down = 0; down < kSlabs; ++down, top += Instruction::kM) {
      __syncwarp();
      BRAZE_UNROLL for (int across = 0; across < kWarpColumns / Instruction::kN; ++across) {
        // Of each instruction's 16 x 8 results, a thread has a pair in the upper half and a pair in the lower.
        BRAZE_UNROLL for (int half = 0; half < 2; ++half) {
          const int pair = (across * kSlabs + down) * 4 + half * 2;
          *reinterpret_cast<float2*>(&slab[half * 8 + lane / 4][across * Instruction::kN + lane % 4 * 2]) = {
              accumulators[pair], accumulators[pair + 1]};
        }
      }
      __syncwarp();
      // With positions clamped and the stores held back, all of a slab's loads are in flight together.
      Vector vectors[kSteps];
      BRAZE_UNROLL for (int step = 0; step < kSteps; ++step) {
        const int row = step * kRowsAtOnce + my_row;
        Vector accumulated;
        BRAZE_UNROLL for (int first = 0; first < kLanes; first += 4) {
          const auto four = *reinterpret_cast<const float4*>(&slab[row][my_column + first]);
          memcpy(accumulated.lanes + first, &four, sizeof four);
        }
        vectors[step] = finish_vector(call, accumulated, batch, op::min(top + row, rows - 1),
                                      op::min(left + my_column, columns - kLanes), typename Gemm::Inputs(),
                                      std::make_index_sequence<Gemm::Inputs::kCount>());
      }
      BRAZE_UNROLL for (int step = 0; step < kSteps; ++step) {
        const int row = top + step * kRowsAtOnce + my_row;
        if (row < rows && left + my_column < columns) {
          store<kLanes, kLanes>(result + row * call.result().leading_stride, vectors[step].lanes);
        }
      }
    }
  }
};

}  // namespace braze
