// An entry point at one shape: its launches, with every size and arena offset worked out.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "braze/plan/arena.h"
#include "braze/runtime/executable.h"
#include "braze/support/launch_counters.h"

namespace braze {

// Where one run's data is on the device.
struct RunAddresses {
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::byte* arena = nullptr;
  Fault* faults = nullptr;
  std::span<std::byte* const> states;
};

// Called on each side of every launch that has work to do. `launch` is its index in the bucket.
class LaunchObserver {
 public:
  virtual ~LaunchObserver() = default;
  virtual void before(int launch, Stream stream) = 0;
  virtual void after(int launch, Stream stream) = 0;
};

class Schedule {
 public:
  // Fails if the entry point can't take inputs of these extents. `others` has the symbols that no input gives.
  Schedule(const Executable& executable, const EntryPoint& entry, std::vector<Extents> inputs,
           const SymbolValues& others = {});

  const std::vector<Extents>& input_extents() const { return inputs_; }
  const std::vector<Extents>& output_extents() const { return outputs_; }
  const SymbolValues& symbols() const { return symbols_; }
  int64_t arena_bytes() const { return layout_.bytes; }
  // Those that have work to do at this shape.
  int64_t launches() const;

  // From within work that `queue` runs. From the second run on, it replays recordings. The inputs' and outputs'
  // addresses may change freely, though the states' may not: a launch that touches one is rebound when it moves, or
  // left out of the recordings if it can't be. Into a capture, or with an observer, it all goes directly.
  void run(const RunAddresses& addresses, Queue& queue, Stream stream, LaunchCounters& counters,
           LaunchObserver* observer = nullptr);
  // All directly, for a caller that does its own recording.
  void launch(const RunAddresses& addresses, Stream stream);

 private:
  // An input or an output that a launch touches.
  struct CallersBuffer {
    int buffer = 0;
    const std::byte* recorded = nullptr;  // the address that the recording has for it
  };
  struct NumberedStep {
    int launch = 0;
    std::unique_ptr<Step> step;
    std::vector<CallersBuffer> callers;

    // Makes `callers` say where they now are, and returns whether any has moved.
    bool follow(const Bindings& bindings);
  };
  // A longest run of launches that can all be replayed, or all can't.
  struct Segment {
    bool can_replay = false;
    std::vector<NumberedStep> steps;
    std::unique_ptr<Recording> recording;
  };

  static std::vector<CallersBuffer> callers_buffers(const Bucket& bucket, const Launch& launch);
  static void record(Segment& segment, const Bindings& bindings, Queue& queue, LaunchCounters& counters);
  static void replay(Segment& segment, const Bindings& bindings, Stream stream, LaunchCounters& counters);
  void launch_each(const Segment& segment, const Bindings& bindings, Stream stream, LaunchObserver* observer) const;
  Bindings bind(const RunAddresses& addresses);
  void forget_recordings_unless_for(const std::byte* arena);

  std::vector<Extents> inputs_;
  SymbolValues symbols_;
  std::vector<Extents> outputs_;
  const Bucket& bucket_;
  ArenaLayout layout_;
  std::vector<Segment> segments_;
  std::vector<std::byte*> buffers_;
  const std::byte* recorded_arena_ = nullptr;
  bool has_run_ = false;
};

}  // namespace braze
