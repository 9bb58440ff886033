// What the runtime needs of a processor. The CPU and a CUDA GPU each implement it.
//
// This layer knows nothing of artifacts, inputs or arenas, so a tuner or a profiler can use it alone: load a Plan,
// prepare any list of its launches, and submit them on buffers of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "braze/plan/plan.h"
#include "braze/support/error.h"

struct CUstream_st;

namespace braze {

// A cudaStream_t or a CUstream. The CPU ignores it.
using Stream = CUstream_st*;

// Bytes on a device, aligned to kArenaAlignment. Their owner must not drop them while a launch may still use them.
using Memory = std::shared_ptr<std::byte>;

// From a device that has too little memory. Whoever knows a better remedy throws it again with that.
class OutOfMemory : public Error {
 public:
  OutOfMemory(const std::string& shortage, const std::string& remedy)
      : Error(shortage + " " + remedy), shortage_length_(shortage.size()) {}
  // A sentence, with the sizes.
  std::string shortage() const { return {what(), shortage_length_}; }

 private:
  size_t shortage_length_;
};

// A range of addresses on a device, of which only the start has memory behind it. So it grows without moving, while
// launches use it. It starts out empty, and is aligned to kArenaAlignment.
class Reservation {
 public:
  virtual ~Reservation() = default;
  virtual std::byte* get() const = 0;
  // To at least so many bytes. It may throw OutOfMemory.
  virtual void grow(int64_t bytes) = 0;
  // Frees what it can of the rest, which no launch may still use.
  virtual void shrink(int64_t bytes) noexcept = 0;
};

struct MemorySizes {
  int64_t free = 0;
  int64_t total = 0;
};

// What a FaultSlot points to.
struct Fault {
  int64_t raised = 0;
  int64_t index = 0;
};

// The addresses that launches run on. Inputs and outputs are aligned to kBufferAlignment, the rest to kArenaAlignment.
struct Bindings {
  std::span<std::byte* const> buffers;  // one for each Buffer
  Fault* faults = nullptr;              // one for each FaultSite, in memory from Device::allocate_shared
};

// Launches with their addresses baked in: a CUDA graph.
class Recording {
 public:
  virtual ~Recording() = default;
  // Only from within work that a Queue runs.
  virtual void replay(Stream stream) = 0;
};

// A launch at one shape, ready for any addresses. Steps that were prepared together are for one thread at a time.
class Step {
 public:
  virtual ~Step() = default;
  // Only from within work that a Queue runs.
  virtual void launch(const Bindings& bindings, Stream stream) = 0;

  // Whether its addresses can be changed in a Recording. A library's launch hides its arguments, so it can't.
  virtual bool can_rebind() const { return false; }
  // As `launch`, from within work that a Queue records. It remembers its place in the recording.
  virtual void record(const Bindings& bindings, Stream stream) { launch(bindings, stream); }
  // Changes the addresses for later replays of the recording that it was last recorded in.
  virtual void rebind(const Bindings& /*bindings*/, Recording& /*recording*/) {
    internal_error("this step can't be rebound");
  }
};

// A Plan's kernels, loaded. It must outlive its Steps.
class Program {
 public:
  virtual ~Program() = default;
  // One for each launch: null where this shape leaves it nothing to do.
  virtual std::vector<std::unique_ptr<Step>> prepare(std::span<const Launch> launches, std::span<const Buffer> buffers,
                                                     const SymbolValues& symbols) const = 0;
};

// A point in a stream, for the host to wait for while later work goes on.
class Fence {
 public:
  virtual ~Fence() = default;
  // Only from within work that a Queue runs.
  virtual void set(Stream stream) = 0;
  virtual void wait() = 0;
};

// Keeps one user's work in order, whichever streams it is given to. For one thread at a time.
class Queue {
 public:
  using Work = std::function<void(Stream)>;
  enum class Direction : uint8_t { kToDevice, kToHost, kWithinDevice };

  // Waits for the work submitted.
  virtual ~Queue() = default;

  // A stream that nothing else uses.
  virtual Stream own_stream() const = 0;
  // Lets `work` launch into `stream`, behind all earlier work. On a capturing stream: behind that of the same capture.
  virtual void submit(Stream stream, const Work& work) = 0;
  // Waits for all work that wasn't captured.
  virtual void synchronize() = 0;
  // Only generating text needs one.
  virtual std::unique_ptr<Fence> make_fence() { internal_error("this queue has no fences"); }
  // Copies host memory to the device, and waits. Not on the legacy stream, which would disturb captures.
  void upload(void* to, std::span<const std::byte> bytes) {
    submit(own_stream(),
           [&](Stream stream) { copy(to, bytes.data(), std::ssize(bytes), Direction::kToDevice, stream); });
    synchronize();
  }

  // These three are only for work that is being submitted.
  virtual void copy(void* to, const void* from, int64_t bytes, Direction direction, Stream stream) = 0;
  // Names the caller's graph that the work goes into, or 0 if it goes to the device.
  virtual uint64_t capture_id() const = 0;
  // Makes that graph hold `resource` for as long as it can be launched.
  virtual void attach_to_capture(std::shared_ptr<const void> resource) = 0;

  // Null on the CPU, and if another thread spoils the recording by synchronising the whole device.
  virtual std::unique_ptr<Recording> record(const Work& work) = 0;
  // Runs `work` twice, so that the second run finds the device busy and warm, and returns the second's microseconds.
  virtual double time(const Work& work) = 0;
};

// Safe to use from any thread, and lives as long as the process.
class Device {
 public:
  // The device that can run `plan`: the CPU, or the GPU of a CUDA ordinal. Otherwise fails, saying what to do.
  static Device& for_plan(const Plan& plan, int ordinal);

  virtual ~Device() = default;
  virtual bool is_gpu() const = 0;

  // `purpose` is for the message if there is too little: "the weights".
  virtual Memory allocate(int64_t bytes, std::string_view purpose) = 0;
  // Zeroed memory that the host and the device both reach, at one address.
  virtual Memory allocate_shared(int64_t bytes) = 0;
  virtual std::unique_ptr<Reservation> reserve(int64_t most_bytes, std::string_view purpose) = 0;
  virtual MemorySizes memory() const = 0;

  virtual std::unique_ptr<Program> load(const Plan& plan) = 0;
  virtual std::unique_ptr<Queue> make_queue() = 0;
};

}  // namespace braze
