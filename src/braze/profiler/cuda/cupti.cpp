#include "braze/profiler/cuda/cupti.h"

#include "braze/support/error.h"

#ifdef BRAZE_HAS_CUPTI
#include <cupti_activity.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "braze/runtime/cuda/driver.h"

namespace braze::cuda {
namespace {

// The plain kernel kind would run kernels one at a time, and so hide their overlap.
constexpr std::array kKinds{CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMSET,
                            CUPTI_ACTIVITY_KIND_MEMCPY};

struct Cupti {
  SharedLibrary library;
  BRAZE_IMPORT(cuptiGetResultString);
  BRAZE_IMPORT(cuptiSubscribe);
  BRAZE_IMPORT(cuptiUnsubscribe);
  BRAZE_IMPORT(cuptiActivityRegisterCallbacks);
  BRAZE_IMPORT(cuptiActivityEnable);
  BRAZE_IMPORT(cuptiActivityDisable);
  BRAZE_IMPORT(cuptiActivityFlushAll);
  BRAZE_IMPORT(cuptiActivityGetNextRecord);
};

// The bare name comes first, and finds a copy that PyTorch has loaded: two can't share a process.
const Cupti& cupti() {
  static const Cupti* const api = [] {
    std::vector<std::string> names = cuda_library_names("libcupti.so.13");
    for (const std::string& folder : cuda_toolkit_folders()) {
      names.push_back(folder + "/extras/CUPTI/lib64/libcupti.so.13");
    }
    return new Cupti{SharedLibrary::open(names, "it can't be loaded ({})")};
  }();
  return *api;
}

void check_cupti(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    fail("another tool in this process holds it, such as Nsight or PyTorch's profiler");
  }
  const char* name = nullptr;
  if (cupti().cuptiGetResultString(result, &name) != CUPTI_SUCCESS) name = "an unknown error";
  fail("it answered {} ({})", name, static_cast<int>(result));
}

struct Inbox {
  std::mutex mutex;
  std::vector<DeviceRecord> records;
};

// Never destroyed, since CUPTI's thread may still call while the process exits.
Inbox& inbox() {
  static auto* const box = new Inbox;
  return *box;
}

std::vector<DeviceRecord> take_records() {
  const std::lock_guard lock(inbox().mutex);
  return std::exchange(inbox().records, {});
}

template <class Record>
void deliver(const Record& record, DeviceKernel kernel) {
  inbox().records.push_back({record.graphId, record.graphNodeId, record.start, record.end, std::move(kernel)});
}

void deliver(const CUpti_Activity* activity) {
  if (activity->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel10*>(activity);
    deliver(kernel, {.name = kernel.name != nullptr ? kernel.name : "",
                     .blocks = int64_t{kernel.gridX} * kernel.gridY * kernel.gridZ,
                     .threads = kernel.blockX * kernel.blockY * kernel.blockZ,
                     .registers = kernel.registersPerThread,
                     .shared_bytes = kernel.staticSharedMemory + kernel.dynamicSharedMemory});
  } else if (activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    deliver(*reinterpret_cast<const CUpti_ActivityMemset4*>(activity), {"memset"});
  } else if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    deliver(*reinterpret_cast<const CUpti_ActivityMemcpy6*>(activity), {"memcpy"});
  }
}

// Without a buffer CUPTI drops records, which attribution then finds missing.
void lend_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  constexpr size_t kBytes = size_t{8} << 20;
  *buffer = static_cast<uint8_t*>(std::calloc(kBytes, 1));
  *bytes = *buffer != nullptr ? kBytes : 0;
  *most_records = 0;
}

void read_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/, size_t filled) {
  const std::lock_guard lock(inbox().mutex);
  CUpti_Activity* activity = nullptr;
  while (filled > 0 && cupti().cuptiActivityGetNextRecord(buffer, filled, &activity) == CUPTI_SUCCESS)
    deliver(activity);
  std::free(buffer);
}

// No cuptiFinalize: it would detach CUPTI beneath other threads' CUDA calls, and beneath graphs that still exist.
void stop(CUpti_SubscriberHandle& subscriber) {
  if (subscriber == nullptr) return;
  for (const CUpti_ActivityKind kind : kKinds) cupti().cuptiActivityDisable(kind);
  // Forced, so that none of our buffers is left for the next client to free.
  cupti().cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  cupti().cuptiUnsubscribe(std::exchange(subscriber, nullptr));
}

}  // namespace

// Subscribing is how CUPTI's clients take turns. Without it, these callbacks would replace those of a tool at work.
CuptiSession::CuptiSession() {
  const auto ignore = [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {};
  check_cupti(cupti().cuptiSubscribe(&subscriber_, ignore, nullptr));
  try {
    take_records();
    check_cupti(cupti().cuptiActivityRegisterCallbacks(lend_buffer, read_buffer));
    for (const CUpti_ActivityKind kind : kKinds) check_cupti(cupti().cuptiActivityEnable(kind));
  } catch (const Error&) {
    stop(subscriber_);
    throw;
  }
}

CuptiSession::~CuptiSession() { stop(subscriber_); }

std::vector<DeviceRecord> CuptiSession::finish() {
  check_cupti(cupti().cuptiActivityFlushAll(0));
  stop(subscriber_);
  return take_records();
}

}  // namespace braze::cuda

#else

namespace braze::cuda {

CuptiSession::CuptiSession() { fail("this Braze was built with a CUDA toolkit that lacks its headers"); }
CuptiSession::~CuptiSession() = default;
std::vector<DeviceRecord> CuptiSession::finish() { internal_error("there is no CUPTI session"); }

}  // namespace braze::cuda

#endif
