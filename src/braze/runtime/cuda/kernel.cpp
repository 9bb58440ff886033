#include "braze/runtime/cuda/kernel.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "braze/plan/gpu_image.h"
#include "braze/plan/inspect.h"
#include "braze/runtime/argument_words.h"
#include "braze/runtime/cuda/graph.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze::cuda {
namespace {

CUtensorMapL2promotion promotion_of(const TensorMap& map) {
  constexpr int64_t kLineBytes = 128;
  if (!map.fetches_exactly.value_or(false)) return CU_TENSOR_MAP_L2_PROMOTION_L2_256B;
  return map.box[0] * size_of(map.dtype) >= kLineBytes ? CU_TENSOR_MAP_L2_PROMOTION_L2_128B
                                                       : CU_TENSOR_MAP_L2_PROMOTION_NONE;
}

// A tensor map bakes in its address, so it is encoded again only when that moves.
class TensorMapRecipe {
 public:
  TensorMapRecipe(const TensorMap& map, const SymbolValues& symbols)
      : buffer_(map.data.buffer),
        offset_(map.data.offset.evaluate(symbols)),
        element_bytes_(size_of(map.dtype)),
        swizzle_bytes_(map.swizzle_bytes),
        promotion_(promotion_of(map)),
        box_(map.box.begin(), map.box.end()) {
    // The driver refuses an extent of 0. A kernel reads nothing through the map of an empty tensor.
    for (const int64_t extent : evaluate(map.extents, symbols)) extents_.push_back(std::max<int64_t>(extent, 1));
    if (map.box_rows) box_[1] = static_cast<cuuint32_t>(std::max<int64_t>(map.box_rows->evaluate(symbols), 1));
    for (const int64_t stride : evaluate(map.strides, symbols)) {
      strides_.push_back(std::max(stride * element_bytes_, kBufferAlignment));
    }
  }

  void update(CUtensorMap& encoded, const Bindings& bindings, const std::string& action) {
    std::byte* address = bindings.buffers[buffer_] + offset_;
    if (address == address_) return;
    constexpr std::array kTypes{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
    constexpr std::array<cuuint32_t, 5> kEveryElement{1, 1, 1, 1, 1};
    const CUtensorMapSwizzle swizzle = swizzle_bytes_ == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : swizzle_bytes_ == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                       : swizzle_bytes_ == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                              : CU_TENSOR_MAP_SWIZZLE_NONE;
    check(
        driver().cuTensorMapEncodeTiled(&encoded, kTypes.at(std::countr_zero(static_cast<uint64_t>(element_bytes_))),
                                        static_cast<cuuint32_t>(box_.size()), address, extents_.data(), strides_.data(),
                                        box_.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                        promotion_, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        action);
    address_ = address;
  }

 private:
  int buffer_;
  int64_t offset_;
  int64_t element_bytes_;
  int swizzle_bytes_;
  CUtensorMapL2promotion promotion_;
  std::vector<cuuint32_t> box_;
  std::vector<cuuint64_t> extents_;
  std::vector<cuuint64_t> strides_;
  const std::byte* address_ = nullptr;
};

class KernelStep final : public Step {
 public:
  KernelStep(CUfunction function, const std::string& name, const KernelCall& call, const SymbolValues& symbols)
      : function_(function),
        action_("launch " + in_quotes(name)),
        arguments_(call.arguments, symbols),
        maps_(call.tensor_maps.size()),
        config_{.gridDimX = static_cast<unsigned>(call.blocks.evaluate(symbols)),
                .gridDimY = 1,
                .gridDimZ = 1,
                .blockDimX = static_cast<unsigned>(call.threads),
                .blockDimY = 1,
                .blockDimZ = 1,
                .sharedMemBytes = static_cast<unsigned>(call.scratch_bytes.evaluate(symbols)),
                .attrs = attributes_.data()} {
    for (const TensorMap& map : call.tensor_maps) recipes_.emplace_back(map, symbols);
    if (call.cluster > 1)
      add_attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {static_cast<unsigned>(call.cluster), 1, 1};
  }

  void allow_pdl() {
    add_attribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
  }

  // Clusters can't straddle the card's GPCs, so only the driver knows how many fit.
  void limit_to_resident_blocks(int cluster, int sm_count) {
    int count = 0;
    check(cluster > 1 ? driver().cuOccupancyMaxActiveClusters(&count, function_, &config_)
                      : driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(
                            &count, function_, static_cast<int>(config_.blockDimX), config_.sharedMemBytes),
          action_);
    const int resident = std::max(count, 1) * (cluster > 1 ? cluster : sm_count);
    config_.gridDimX = std::min(config_.gridDimX, static_cast<unsigned>(resident));
  }

  void launch(const Bindings& bindings, Stream stream) override {
    std::array parameters = bind(bindings);
    config_.hStream = stream;
    check(driver().cuLaunchKernelEx(&config_, function_, parameters.data(), nullptr), action_);
  }

  bool can_rebind() const override { return true; }

  void record(const Bindings& bindings, Stream stream) override {
    node_ = node_added_by([&] { launch(bindings, stream); }, stream);
  }

  // The node keeps its attributes.
  void rebind(const Bindings& bindings, Recording& recording) override {
    std::array parameters = bind(bindings);
    const CUDA_KERNEL_NODE_PARAMS call{.func = function_,
                                       .gridDimX = config_.gridDimX,
                                       .gridDimY = config_.gridDimY,
                                       .gridDimZ = config_.gridDimZ,
                                       .blockDimX = config_.blockDimX,
                                       .blockDimY = config_.blockDimY,
                                       .blockDimZ = config_.blockDimZ,
                                       .sharedMemBytes = config_.sharedMemBytes,
                                       .kernelParams = parameters.data()};
    dynamic_cast<Graph&>(recording).set_kernel(node_, call, action_);
  }

 private:
  std::array<void*, 2> bind(const Bindings& bindings) {
    for (size_t i = 0; i < maps_.size(); ++i) recipes_[i].update(maps_[i], bindings, action_);
    return {arguments_.bind(bindings), maps_.data()};
  }

  CUlaunchAttributeValue& add_attribute(CUlaunchAttributeID id) {
    CUlaunchAttribute& attribute = attributes_.at(config_.numAttrs++);
    attribute.id = id;
    return attribute.value;
  }

  CUfunction function_;
  std::string action_;
  ArgumentWords arguments_;
  std::vector<TensorMapRecipe> recipes_;
  std::vector<CUtensorMap> maps_;
  std::array<CUlaunchAttribute, 2> attributes_{};
  CUlaunchConfig config_;
  CUgraphNode node_ = nullptr;  // in the latest recording
};

CUmodule compile_ptx(const Kernel& kernel, const GpuInfo& gpu, const std::string& action) {
  const std::string_view ptx = ptx_in(kernel.image);
  BRAZE_ASSERT(!ptx.empty());
  CUmodule module = nullptr;
  const CUresult result = driver().cuModuleLoadData(&module, ptx.data());
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
    fail(
        "the {} runs this model from its PTX, which a newer toolkit wrote than the driver's CUDA {}. Upgrade the "
        "driver, or compile with an older toolkit or for a target with machine code for sm_{}.",
        printable(gpu.name), cuda_version_text(gpu.driver_version), gpu.compute_capability);
  }
  check(result, action + " from its PTX");
  return module;
}

}  // namespace

Cubin::Cubin(const Kernel& kernel, bool from_ptx, const GpuInfo& gpu, CUcontext context) : sm_count_(gpu.sm_count) {
  const std::string action = "load the kernel " + in_quotes(kernel.name);
  CUmodule module = from_ptx ? compile_ptx(kernel, gpu, action) : nullptr;
  if (!from_ptx) check(driver().cuModuleLoadData(&module, kernel.image.data()), action);
  module_ = own(module, context, driver().cuModuleUnload);
  // This also ends lazy loading, which could otherwise stall the first launch.
  check(driver().cuModuleGetFunction(&function_, module, kernel.symbol.c_str()), action);

  int fixed = 0;
  check(driver().cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_), action);
  max_scratch_bytes_ = static_cast<int>(gpu.shared_memory_bytes) - fixed;
  check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, max_scratch_bytes_),
        action);
}

std::unique_ptr<Step> Cubin::prepare(const std::string& name, const KernelCall& call,
                                     const SymbolValues& symbols) const {
  const int64_t blocks = call.blocks.evaluate(symbols);
  const int64_t scratch_bytes = call.scratch_bytes.evaluate(symbols);
  if (blocks <= 0) return nullptr;
  if (blocks > std::numeric_limits<int32_t>::max() || scratch_bytes > max_scratch_bytes_) {
    fail(
        "at this shape, launch {} needs {} blocks with {} of shared memory each, which is past the GPU's limits. "
        "Compile the model for this GPU, or use a smaller shape.",
        in_quotes(name), blocks, format_bytes(scratch_bytes));
  }
  auto step = std::make_unique<KernelStep>(function_, name, call, symbols);
  if (call.is_persistent) step->limit_to_resident_blocks(call.cluster, sm_count_);
  if (call.uses_pdl) step->allow_pdl();
  return step;
}

}  // namespace braze::cuda
