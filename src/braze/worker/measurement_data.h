// The buffers that all of a request's candidates run on.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "braze/runtime/device.h"
#include "braze/support/tensor.h"
#include "braze/tuner/protocol.h"

namespace braze::worker {

// A device, with what all requests on it share.
struct Workbench {
  // Results come to the host a piece at a time, since pinning memory costs more than copying through it.
  static constexpr int64_t kPieceBytes = 16 << 20;

  explicit Workbench(Device& processor);
  // Submits `work`, and waits.
  void run(const Queue::Work& work) const;

  Device& device;
  Memory expected_piece;
  Memory actual_piece;
  std::unique_ptr<Queue> queue;
};

class MeasurementData {
 public:
  // Fails if the device has too little memory.
  MeasurementData(const Workbench& bench, const MeasureRequest& request);

  // Of the weights and of large inputs: enough that each has left the cache before its turn comes again, as in a model.
  int copies() const { return copies_; }
  // For one of the request's plans. It holds until the next call.
  Bindings bind(const Bucket& bucket, int copy);

  void fill_inputs();
  // Fills outputs and workspaces with NaN, so that nothing is right by being left over.
  void poison();
  // The outputs as they are now become what find_flaw compares with.
  void keep_as_expected();
  std::optional<std::string> find_flaw() const;

 private:
  struct Operand {
    Buffer buffer;
    int64_t bytes = 0;
    int64_t stride = 0;  // from one copy to the next, or for an output from the actual to the expected
    Memory memory;

    bool is(Buffer::Space space) const { return buffer.space == space; }
    bool is_cold() const;
  };

  Tensor pattern_for(int operand) const;
  int64_t allocated_bytes(const Operand& operand) const;
  void tile(std::span<const std::byte> pattern, std::byte* to, int64_t bytes, Stream stream) const;
  void repeat(std::byte* start, int64_t filled, int64_t bytes, Stream stream) const;
  std::optional<std::string> find_flaw(const Operand& output) const;

  const Workbench& bench_;
  std::optional<QuantizedBuffers> quantized_;
  std::map<int, std::vector<int64_t>> integers_;
  double tolerance_;
  std::vector<Operand> operands_;
  std::optional<int64_t> index_limit_;
  bool has_float_inputs_ = false;
  int copies_ = 1;
  int64_t workspace_bytes_ = 0;  // the most that any plan needs
  Memory workspace_;
  Memory faults_;
  std::vector<std::byte*> addresses_;
};

}  // namespace braze::worker
