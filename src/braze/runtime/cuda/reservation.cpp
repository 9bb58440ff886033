#include "braze/runtime/cuda/reservation.h"

#include <algorithm>
#include <vector>

#include "braze/support/arithmetic.h"

namespace braze::cuda {
namespace {

class CudaReservation final : public Reservation {
 public:
  CudaReservation(CUdevice device, CUcontext context, int64_t most_bytes, std::function<void(int64_t)> fail_for_memory)
      : context_(context), fail_for_memory_(std::move(fail_for_memory)) {
    properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties_.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties_.location.id = device;
    const ContextScope scope(context_);
    size_t granularity = 0;
    check(driver().cuMemGetAllocationGranularity(&granularity, &properties_, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
          "manage virtual memory");
    granularity_ = static_cast<int64_t>(granularity);
    reserved_ = round_up(std::max<int64_t>(most_bytes, 1), granularity_);
    const CUresult result = driver().cuMemAddressReserve(&address_, reserved_, 0, 0, 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) fail_for_memory_(reserved_);
    check(result, "reserve addresses");
  }

  ~CudaReservation() override {
    shrink(0);
    const ContextScope scope(context_);
    driver().cuMemAddressFree(address_, reserved_);
  }

  std::byte* get() const override { return reinterpret_cast<std::byte*>(address_); }

  void grow(int64_t bytes) override {
    if (bytes <= backed_) return;
    if (bytes > reserved_) fail_for_memory_(bytes);
    const ContextScope scope(context_);
    const int64_t size = round_up(bytes, granularity_) - backed_;
    CUmemGenericAllocationHandle handle = 0;
    const CUresult created = driver().cuMemCreate(&handle, size, &properties_, 0);
    if (created == CUDA_ERROR_OUT_OF_MEMORY) fail_for_memory_(size);
    check(created, "allocate memory");
    const CUresult mapped = driver().cuMemMap(address_ + backed_, size, 0, handle, 0);
    driver().cuMemRelease(handle);  // the mapping keeps it alive
    check(mapped, "map memory");
    const CUmemAccessDesc access{properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUresult opened = driver().cuMemSetAccess(address_ + backed_, size, &access, 1);
    if (opened != CUDA_SUCCESS) driver().cuMemUnmap(address_ + backed_, size);
    if (opened == CUDA_ERROR_OUT_OF_MEMORY) fail_for_memory_(size);
    check(opened, "map memory");
    starts_.push_back(backed_);
    backed_ += size;
  }

  // A mapping can only go whole.
  void shrink(int64_t bytes) noexcept override {
    const ContextScope scope(context_);
    for (; !starts_.empty() && starts_.back() >= bytes; starts_.pop_back()) {
      driver().cuMemUnmap(address_ + starts_.back(), backed_ - starts_.back());
      backed_ = starts_.back();
    }
  }

 private:
  CUcontext context_;
  std::function<void(int64_t)> fail_for_memory_;
  CUmemAllocationProp properties_{};
  int64_t granularity_ = 0;
  CUdeviceptr address_ = 0;
  int64_t reserved_ = 0;
  int64_t backed_ = 0;
  std::vector<int64_t> starts_;  // of the mappings
};

}  // namespace

std::unique_ptr<Reservation> make_reservation(CUdevice device, CUcontext context, int64_t most_bytes,
                                              std::function<void(int64_t)> fail_for_memory) {
  return std::make_unique<CudaReservation>(device, context, most_bytes, std::move(fail_for_memory));
}

}  // namespace braze::cuda
