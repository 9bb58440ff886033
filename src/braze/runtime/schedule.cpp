#include "braze/runtime/schedule.h"

#include <utility>

#include "braze/runtime/nvtx.h"
#include "braze/runtime/signature.h"

namespace braze {
namespace {

SymbolValues all_symbols(const EntryPoint& entry, std::span<const Extents> inputs, const SymbolValues& others) {
  SymbolValues symbols = bind_symbols(entry, inputs);
  if (symbols.size() == entry.symbols.size()) return symbols;
  for (const SymbolInfo& symbol : entry.symbols) {
    if (const auto other = others.find(symbol.name); other != others.end()) symbols.insert(*other);
  }
  return bind_symbols(entry, symbols);
}

}  // namespace

Schedule::Schedule(const Executable& executable, const EntryPoint& entry, std::vector<Extents> inputs,
                   const SymbolValues& others)
    : inputs_(std::move(inputs)),
      symbols_(all_symbols(entry, inputs_, others)),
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
    std::vector<CallersBuffer> callers = callers_buffers(bucket_, bucket_.launches[i]);
    const bool can_replay = callers.empty() || steps[i]->can_rebind();
    if (segments_.empty() || segments_.back().can_replay != can_replay) segments_.push_back({can_replay});
    segments_.back().steps.push_back({static_cast<int>(i), std::move(steps[i]), std::move(callers)});
  }
}

void Schedule::run(const RunAddresses& addresses, Queue& queue, Stream stream, LaunchCounters& counters,
                   LaunchObserver* observer) {
  const NvtxRange run_range("run");
  const Bindings bindings = bind(addresses);
  const bool replays = has_run_ && queue.capture_id() == 0 && observer == nullptr;
  if (replays) forget_recordings_unless_for(addresses.arena);
  for (Segment& segment : segments_) {
    // A graph of one launch is no cheaper than the launch.
    if (replays && !segment.recording && segment.can_replay && segment.steps.size() > 1) {
      record(segment, bindings, queue, counters);
    }
    if (replays && segment.recording) {
      replay(segment, bindings, stream, counters);
    } else {
      launch_each(segment, bindings, stream, observer);
      counters.direct_launches += std::ssize(segment.steps);
    }
  }
  has_run_ = true;
}

void Schedule::launch(const RunAddresses& addresses, Stream stream) {
  const Bindings bindings = bind(addresses);
  for (const Segment& segment : segments_) launch_each(segment, bindings, stream, nullptr);
}

int64_t Schedule::launches() const {
  int64_t count = 0;
  for (const Segment& segment : segments_) count += std::ssize(segment.steps);
  return count;
}

bool Schedule::NumberedStep::follow(const Bindings& bindings) {
  bool has_moved = false;
  for (auto& [buffer, recorded] : callers) {
    has_moved |= std::exchange(recorded, bindings.buffers[buffer]) != bindings.buffers[buffer];
  }
  return has_moved;
}

std::vector<Schedule::CallersBuffer> Schedule::callers_buffers(const Bucket& bucket, const Launch& launch) {
  std::vector<CallersBuffer> callers;
  for (const auto* buffers : {&launch.reads, &launch.writes}) {
    for (const int buffer : *buffers) {
      if (bucket.buffers[buffer].is_callers()) callers.push_back({buffer});
    }
  }
  return callers;
}

void Schedule::record(Segment& segment, const Bindings& bindings, Queue& queue, LaunchCounters& counters) {
  const auto record_all = [&](Stream stream) {
    for (NumberedStep& numbered : segment.steps) {
      numbered.follow(bindings);
      numbered.step->record(bindings, stream);
    }
  };
  segment.recording = queue.record(std::cref(record_all));
  if (segment.recording) ++counters.graphs_recorded;
}

void Schedule::replay(Segment& segment, const Bindings& bindings, Stream stream, LaunchCounters& counters) {
  const NvtxRange range("replay");
  // A failure drops it, since `follow` has by then claimed addresses that it may not have.
  std::unique_ptr<Recording> recording = std::move(segment.recording);
  for (NumberedStep& numbered : segment.steps) {
    if (!numbered.follow(bindings)) continue;
    numbered.step->rebind(bindings, *recording);
    ++counters.launches_rebound;
  }
  segment.recording = std::move(recording);
  segment.recording->replay(stream);
  ++counters.graph_replays;
}

void Schedule::launch_each(const Segment& segment, const Bindings& bindings, Stream stream,
                           LaunchObserver* observer) const {
  for (const auto& [launch, step, callers] : segment.steps) {
    const NvtxRange range(bucket_.launches[launch].name.c_str());
    if (observer != nullptr) observer->before(launch, stream);
    step->launch(bindings, stream);
    if (observer != nullptr) observer->after(launch, stream);
  }
}

Bindings Schedule::bind(const RunAddresses& addresses) {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Buffer& buffer = bucket_.buffers[i];
    if (buffer.space == Buffer::Space::kInput) buffers_[i] = addresses.inputs[buffer.index];
    if (buffer.space == Buffer::Space::kOutput) buffers_[i] = addresses.outputs[buffer.index];
    if (buffer.space == Buffer::Space::kArena) buffers_[i] = addresses.arena + layout_.offsets[i];
    if (buffer.space == Buffer::Space::kState) buffers_[i] = addresses.states[buffer.index];
  }
  return {buffers_, addresses.faults};
}

void Schedule::forget_recordings_unless_for(const std::byte* arena) {
  if (arena == recorded_arena_) return;
  for (Segment& segment : segments_) segment.recording.reset();
  recorded_arena_ = arena;
}

}  // namespace braze
