// CUTLASS's mixed-input GEMM for sm_90. Signed 4-bit codes are wgmma's A operand, converted and scaled in registers, so
// it computes the result's transpose. native/kernels/gemm/repack_weights.cuh lays the codes out for it.
#pragma once

#include "braze/backends/cutlass/kernels/hopper_gemm.cuh"

// These need the ones above before them.
#include <cutlass/gemm/collective/sm90_mma_tma_gmma_rs_warpspecialized_mixed_input.hpp>

namespace braze {

template <class Gemm>
struct MixedOperands {
  using Operand = CutlassType<typename Gemm::Operand>;
  struct Arguments : Call<Gemm> {
    Strided scales;
    i64 group;
    i64 workspace_channels;
  };
  static constexpr bool kIsTransposed = true;

  // From (channel, k) to a code's place among 16 x 16.
  using Block =
      cute::Layout<cute::Shape<cute::Shape<cute::_8, cute::_2>, cute::Shape<cute::_2, cute::_4, cute::_2>>,
                   cute::Stride<cute::Stride<cute::_32, cute::_1>, cute::Stride<cute::_4, cute::_8, cute::_2>>>;
  using ElementA = cute::tuple<cutlass::int4b_t, Operand>;
  using LayoutA = decltype(cute::tile_to_shape(Block{}, cute::Shape<int, int, int>{}));
  using LayoutB = ColumnMajor;
  static constexpr int kAlignmentA = 32;

  template <class MainLoop>
  static typename MainLoop::Arguments arguments(const Arguments& call) {
    const int padded_depth = cute::round_up(int(call.depth), kSlabDepth);
    return {static_cast<const cutlass::int4b_t*>(call.right.data),
            cute::tile_to_shape(Block{}, cute::make_shape(int(call.workspace_channels), padded_depth, 1)),
            static_cast<const Operand*>(call.left.data),
            stride_of<typename MainLoop::StrideB>(call.left),
            static_cast<const Operand*>(call.scales.data),
            stride_of<typename MainLoop::StrideScale>(call.scales),
            int(call.group)};
  }
};

template <class Schedule, class Gemm>
using MixedGemm = HopperGemm<Schedule, Gemm, MixedOperands<Gemm>>;

}  // namespace braze
