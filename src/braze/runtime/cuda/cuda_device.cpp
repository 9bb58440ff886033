#include "braze/runtime/cuda/cuda_device.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "braze/runtime/cuda/driver.h"
#include "braze/runtime/cuda/program.h"
#include "braze/runtime/cuda/queue.h"
#include "braze/runtime/cuda/reservation.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {
namespace cuda {
namespace {

// CUDA refuses to allocate nothing.
size_t at_least_one(int64_t bytes) { return static_cast<size_t>(std::max<int64_t>(bytes, 1)); }

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal) : ordinal_(ordinal), gpu_(query_gpu(ordinal)) {
    check(driver().cuDeviceGet(&device_, ordinal), "find the GPU");
    check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "start on the GPU");
  }

  bool is_gpu() const override { return true; }
  CUcontext context() const { return context_; }

  Memory allocate(int64_t bytes, std::string_view purpose) override {
    const ContextScope scope(context_);
    CUdeviceptr address = 0;
    CUresult result = driver().cuMemAlloc(&address, at_least_one(bytes));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      free_what_graphs_released();
      result = driver().cuMemAlloc(&address, at_least_one(bytes));
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY) fail_for_memory(bytes, purpose);
    check(result, "allocate memory");
    return {reinterpret_cast<std::byte*>(address), [context = context_](std::byte* memory) {
              const ContextScope freeing(context);
              driver().cuMemFree(device_pointer(memory));
            }};
  }

  // With unified addressing, which every supported GPU has, the device sees mapped memory at the host's address.
  Memory allocate_shared(int64_t bytes) override {
    const ContextScope scope(context_);
    void* address = nullptr;
    check(driver().cuMemHostAlloc(&address, at_least_one(bytes), CU_MEMHOSTALLOC_DEVICEMAP), "pin host memory");
    std::memset(address, 0, at_least_one(bytes));
    return {static_cast<std::byte*>(address), Destroyer<void*>{context_, driver().cuMemFreeHost}};
  }

  std::unique_ptr<Reservation> reserve(int64_t most_bytes, std::string_view purpose) override {
    return make_reservation(device_, context_, most_bytes,
                            [this, what = std::string(purpose)](int64_t bytes) { fail_for_memory(bytes, what); });
  }

  MemorySizes memory() const override {
    const ContextScope scope(context_);
    size_t free = 0;
    size_t total = 0;
    check(driver().cuMemGetInfo(&free, &total), "find the free memory");
    return {static_cast<int64_t>(free), static_cast<int64_t>(total)};
  }

  std::unique_ptr<Program> load(const Plan& plan) override { return load_program(plan, gpu_, context_); }
  std::unique_ptr<Queue> make_queue() override { return cuda::make_queue(context_); }

 private:
  [[noreturn]] void fail_for_memory(int64_t bytes, std::string_view purpose) const {
    const auto [free, total] = memory();
    throw OutOfMemory(fmt::format("GPU {} is out of memory: {} is needed for {}, and {} of {} is free.", ordinal_,
                                  format_bytes(bytes), purpose, format_bytes(free), format_bytes(total)),
                      "Free some, or use smaller shapes or a lower --precision.");
  }

  int ordinal_;
  GpuInfo gpu_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace
}  // namespace cuda

Device& cuda_device(int ordinal) {
  static std::mutex mutex;
  static auto* const devices = new std::map<int, cuda::CudaDevice>;
  const std::lock_guard lock(mutex);
  return devices->try_emplace(ordinal, ordinal).first->second;
}

CUcontext context_of(const Device& device) { return dynamic_cast<const cuda::CudaDevice&>(device).context(); }

}  // namespace braze
