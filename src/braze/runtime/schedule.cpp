#include "braze/runtime/schedule.h"

#include <algorithm>

#include "braze/runtime/signature.h"

namespace braze {
namespace {

bool touches_caller(const Bucket& bucket, const Launch& launch) {
  const auto is_callers = [&](int buffer) {
    const Buffer::Space space = bucket.buffers[buffer].space;
    return space == Buffer::Space::kInput || space == Buffer::Space::kOutput;
  };
  return std::ranges::any_of(launch.reads, is_callers) || std::ranges::any_of(launch.writes, is_callers);
}

}  // namespace

Schedule::Schedule(const Executable& executable, const EntryPoint& entry, std::vector<Extents> inputs)
    : inputs_(std::move(inputs)),
      symbols_(bind_symbols(entry, inputs_)),
      outputs_(extents_of(entry.outputs, symbols_)),
      bucket_(bucket_for(entry, symbols_)),
      layout_(plan_arena(bucket_, symbols_)),
      buffers_(bucket_.buffers.size()) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Buffer& buffer = bucket_.buffers[i];
    if (buffer.space != Buffer::Space::kWeight) continue;
    buffers_[i] = executable.weights.get() + executable.artifact->weight_offset(buffer.index);
  }
  auto steps = executable.program->prepare(bucket_.launches, bucket_.buffers, symbols_);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!steps[i]) continue;
    const bool touches = touches_caller(bucket_, bucket_.launches[i]);
    if (segments_.empty() || segments_.back().touches_caller != touches) segments_.push_back({touches});
    segments_.back().steps.push_back(std::move(steps[i]));
  }
}

void Schedule::run(const RunAddresses& addresses, Queue& queue, Stream stream, LaunchCounters& counters) {
  const Bindings bindings = bind(addresses);
  const bool replays = has_run_ && queue.capture_id() == 0;
  if (replays) forget_recordings_unless_for(addresses.arena);
  for (Segment& segment : segments_) {
    const auto launch_all = [&segment, &bindings](Stream target) {
      for (const auto& step : segment.steps) step->launch(bindings, target);
    };
    // A graph of one launch is no cheaper than the launch.
    if (replays && !segment.recording && !segment.touches_caller && segment.steps.size() > 1) {
      segment.recording = queue.record(launch_all);
      if (segment.recording) ++counters.graphs_recorded;
    }
    if (replays && segment.recording) {
      segment.recording->replay(stream);
      ++counters.graph_replays;
    } else {
      launch_all(stream);
      counters.direct_launches += std::ssize(segment.steps);
    }
  }
  has_run_ = true;
}

Bindings Schedule::bind(const RunAddresses& addresses) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Buffer& buffer = bucket_.buffers[i];
    if (buffer.space == Buffer::Space::kInput) buffers_[i] = addresses.inputs[buffer.index];
    if (buffer.space == Buffer::Space::kOutput) buffers_[i] = addresses.outputs[buffer.index];
    if (buffer.space == Buffer::Space::kArena) buffers_[i] = addresses.arena + layout_.offsets[i];
  }
  return {buffers_, addresses.faults};
}

void Schedule::forget_recordings_unless_for(const std::byte* arena) {
  if (arena == recorded_arena_) return;
  for (Segment& segment : segments_) segment.recording.reset();
  recorded_arena_ = arena;
}

}  // namespace braze
