// CUTLASS's persistent, warp-specialised GEMM for sm_90: one warp feeds shared memory by TMA and two warpgroups issue
// wgmma. They share a tile (cooperative), or take tiles in turn so that one's epilogue runs beside the other's products
// (ping-pong). The epilogue is a visitor tree of depth one: the inputs are its leaves, and Gemm::finish is its root.
#pragma once

// The kernel waits for the launch before it, just ahead of its first load, and lets the next start at its last tile.
#define CUTLASS_ENABLE_GDC_FOR_SM90

#include "braze/backends/cutlass/kernels/gemm.cuh"

// The umbrella headers would bring every architecture's main loops and kernels. These depend on their order.
// clang-format off
#include <cute/tensor.hpp>
#include <cutlass/gemm/collective/builders/sm90_gmma_builder.inl>
#include <cutlass/gemm/collective/sm90_mma_tma_gmma_ss_warpspecialized.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/sm90_gemm_tma_warpspecialized_cooperative.hpp>
#include <cutlass/gemm/kernel/sm90_gemm_tma_warpspecialized_pingpong.hpp>
// clang-format on

namespace braze {

namespace fusion = cutlass::epilogue::fusion;

// The stride of a matrix, in CuTe's order of modes. Its unit stride is static.
template <class Stride>
Stride stride_of(const Strided& matrix) {
  Stride stride;
  cute::get<cute::is_static_v<cute::tuple_element_t<0, Stride>> ? 1 : 0>(stride) = matrix.leading_stride;
  cute::get<2>(stride) = matrix.batch_stride;
  return stride;
}

using TileStride = cutlass::gemm::TagToStrideC_t<RowMajor>;

// The visitor that loads an input. One tile, the source, comes by TMA through the buffers that the result leaves by.
// Any others are read from global memory, which leaves the main loop its stages.
template <class Input, class TileShape, bool kIsSource>
struct Leaf {
  using Element = CutlassType<typename Input::Element>;
  using Scalar = fusion::Sm90ScalarBroadcast<Element, cute::Stride<cute::_0, cute::_0, int64_t>>;
  using Row = fusion::Sm90RowBroadcast<0, TileShape, Element, f32, cute::Stride<cute::_0, cute::_1, int64_t>, 1, false>;
  using Column =
      fusion::Sm90ColBroadcast<0, TileShape, Element, f32, cute::Stride<cute::_1, cute::_0, int64_t>, 1, false>;
  using Tile = std::conditional_t<kIsSource, fusion::Sm90SrcFetch<Element>,
                                  fusion::Sm90AuxLoad<0, void, Element, TileStride, void, void, 2, false>>;
  using Node = std::tuple_element_t<size_t(Input::kExtent), std::tuple<Scalar, Row, Column, Tile>>;

  static typename Node::Arguments arguments(const Strided& input) {
    const auto* data = static_cast<const Element*>(input.data);
    if constexpr (kIsSource) {
      return {};
    } else if constexpr (Input::kExtent == Extent::kTile) {
      return {data, {}, stride_of<TileStride>(input)};
    } else {
      typename Node::StrideMNL stride;
      cute::get<2>(stride) = input.batch_stride;
      if constexpr (Input::kExtent == Extent::kScalar) {
        return {{}, {data}, {stride}};
      } else {
        return {data, {}, stride};
      }
    }
  }
};

template <class Gemm, class TileShape, class Inputs = typename Gemm::Inputs,
          class Places = std::make_index_sequence<Inputs::kCount>>
struct VisitorTree;

template <class Gemm, class TileShape, class... Inputs, size_t... kPlaces>
struct VisitorTree<Gemm, TileShape, InputList<Inputs...>, std::index_sequence<kPlaces...>> {
  static constexpr size_t kSource = InputList<Inputs...>::find(Extent::kTile);
  using Source = CutlassType<std::tuple_element_t<kSource, std::tuple<typename Inputs::Element..., void>>>;

  template <class Fragment>
  struct Finish {
    template <class... Fragments>
    BRAZE_FN Fragment operator()(const Fragments&... operands) const {
      Fragment results;
      BRAZE_LANES(int(Fragment::kElements)) results[lane] = Gemm::finish(operands[lane]...);
      return results;
    }
  };

  using Root =
      fusion::Sm90Compute<Finish, CutlassType<typename Gemm::Result>, f32, cutlass::FloatRoundStyle::round_to_nearest>;
  using Tree =
      fusion::Sm90EVT<Root, fusion::Sm90AccFetch, typename Leaf<Inputs, TileShape, kPlaces == kSource>::Node...>;

  static typename Tree::Arguments arguments(const Call<Gemm>& call) {
    return {{}, Leaf<Inputs, TileShape, kPlaces == kSource>::arguments(call.operands[kPlaces])..., {}};
  }
};

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, 1)
    hopper_gemm(const __grid_constant__ typename Kernel::Parameters parameters) {
#ifdef __CUDA_ARCH__  // spares the host's pass from instantiating the kernel
  extern __shared__ __align__(1024) char shared[];
  typename Kernel::Kernel()(parameters, shared);
#endif
}

template <class Schedule, class Gemm>
struct Skeleton {
  using Operand = CutlassType<typename Gemm::Operand>;
  using Result = CutlassType<typename Gemm::Result>;
  using TileShape = cute::Shape<cute::Int<Schedule::kRows>, cute::Int<Schedule::kColumns>, cute::Int<Schedule::kDepth>>;
  using ClusterShape = cute::Shape<cute::Int<Schedule::kClusterRows>, cute::Int<Schedule::kClusterColumns>, cute::_1>;
  using Visitors = VisitorTree<Gemm, TileShape>;
  using Source = typename Visitors::Source;
  static constexpr int kAlignment = 8, kOperandAlignment = 16 / sizeof(Operand);
  // FP8's other schedules add each stage's sums on the CUDA cores.
  using Fp8Schedule =
      std::conditional_t<Schedule::kIsPingPong, cutlass::gemm::KernelTmaWarpSpecializedPingpongFP8FastAccum,
                         cutlass::gemm::KernelTmaWarpSpecializedCooperativeFP8FastAccum>;
  using HalfSchedule = std::conditional_t<Schedule::kIsPingPong, cutlass::gemm::KernelTmaWarpSpecializedPingpong,
                                          cutlass::gemm::KernelTmaWarpSpecializedCooperative>;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, TileShape, ClusterShape,
      cutlass::epilogue::collective::EpilogueTileAuto, f32, f32, Source, RowMajor, kAlignment, Result, RowMajor,
      kAlignment,
      std::conditional_t<Schedule::kIsPingPong, cutlass::epilogue::TmaWarpSpecialized,
                         cutlass::epilogue::TmaWarpSpecializedCooperative>,
      typename Visitors::Tree>::CollectiveOp;

  using MainLoop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Operand, typename Gemm::Left, kOperandAlignment, Operand,
      typename Gemm::Right, kOperandAlignment, f32, TileShape, ClusterShape,
      cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(typename Epilogue::SharedStorage))>,
      std::conditional_t<sizeof(Operand) == 1, Fp8Schedule, HalfSchedule>>::CollectiveOp;

  using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, MainLoop, Epilogue>;
  using Parameters = typename Kernel::Params;
  static constexpr int kThreads = Kernel::MaxThreadsPerBlock;
  static_assert(Kernel::SharedStorageSize <= Schedule::kMostSharedBytes);

  // Tiles go in bands this many clusters wide, so that a wave's operands fit in L2. The scheduler pads the problem to
  // whole bands, so the width must divide it.
  static int band_width(i64 rows, i64 columns) {
    const i64 down = cute::ceil_div(rows, Schedule::kRows * Schedule::kClusterRows);
    const i64 across = cute::ceil_div(columns, Schedule::kColumns * Schedule::kClusterColumns);
    return int(cute::gcd(cute::gcd(down, across), i64(4)));
  }

  static const char* enqueue(const Call<Gemm>& call, cudaStream_t stream, bool uses_pdl) {
    typename Kernel::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm,
        {int(call.rows), int(call.columns), int(call.depth), int(call.batches)},
        {static_cast<const Operand*>(call.left.data), stride_of<typename MainLoop::StrideA>(call.left),
         static_cast<const Operand*>(call.right.data), stride_of<typename MainLoop::StrideB>(call.right)},
        {Visitors::arguments(call), static_cast<const Source*>(call.operands[Visitors::kSource].data),
         stride_of<TileStride>(call.operands[Visitors::kSource]), static_cast<Result*>(call.result().data),
         stride_of<TileStride>(call.result())}};
    arguments.scheduler.max_swizzle_size = band_width(call.rows, call.columns);
    cutlass::KernelHardwareInfo& gpu = arguments.hw_info;
    cudaError_t error = cudaGetDevice(&gpu.device_id);
    if (error == cudaSuccess)
      error = cudaDeviceGetAttribute(&gpu.sm_count, cudaDevAttrMultiProcessorCount, gpu.device_id);
    if (error != cudaSuccess) return failure_of(error);
    if (!Kernel::can_implement(arguments)) return "CUTLASS refuses the shape";
    const Parameters parameters = Kernel::to_underlying_arguments(arguments, nullptr);

    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = uses_pdl;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {Schedule::kClusterRows, Schedule::kClusterColumns, 1};
    return launch(hopper_gemm<Skeleton>,
                  {Kernel::get_grid_shape(parameters), kThreads, Kernel::SharedStorageSize, stream, attributes,
                   cute::size(ClusterShape{}) > 1 ? 2U : 1U},
                  parameters);
  }
};

}  // namespace braze
