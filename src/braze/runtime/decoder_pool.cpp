#include "braze/runtime/decoder_pool.h"

#include <algorithm>
#include <utility>

namespace braze {
namespace {

// Each holds a cache, which may be gigabytes.
constexpr size_t kMostIdle = 2;

}  // namespace

DecoderPool::DecoderPool(std::shared_ptr<const Executable> executable) : executable_(std::move(executable)) {
  idle_.reserve(kMostIdle);  // so that a lease can't fail to end
}

DecoderPool::Lease DecoderPool::take(int64_t fewest, int64_t most) {
  std::unique_ptr<Decoder> decoder = take_idle(fewest, most);
  if (!decoder) {
    free_idle_below(fewest);  // the new one will serve their callers
    try {
      decoder = std::make_unique<Decoder>(executable_, fewest);
    } catch (const OutOfMemory&) {
      free_idle_below(INT64_MAX);
      decoder = std::make_unique<Decoder>(executable_, fewest);
    }
    const std::lock_guard lock(mutex_);
    ++counters_.caches_allocated;
  }
  return {decoder.release(), GiveBack{shared_from_this()}};
}

GenerationCounters DecoderPool::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

std::unique_ptr<Decoder> DecoderPool::take_idle(int64_t fewest, int64_t most) {
  const std::lock_guard lock(mutex_);
  for (auto idle = idle_.end(); idle != idle_.begin();) {
    const int64_t sequences = (*--idle)->sequences();
    if (sequences < fewest || sequences > most) continue;
    std::unique_ptr<Decoder> warmest = std::move(*idle);
    idle_.erase(idle);
    return warmest;
  }
  return nullptr;
}

void DecoderPool::free_idle_below(int64_t sequences) {
  while (take_idle(0, sequences - 1)) {
  }
}

void DecoderPool::put(std::unique_ptr<Decoder> decoder) {
  const LaunchCounters used = std::exchange(decoder->counters(), {});
  std::unique_ptr<Decoder> freed_after_unlocking;
  const std::lock_guard lock(mutex_);
  counters_.direct_launches += used.direct_launches;
  counters_.graph_replays += used.graph_replays;
  counters_.graphs_recorded += used.graphs_recorded;
  counters_.shapes_prepared += used.shapes_prepared;
  if (idle_.size() == kMostIdle) {
    freed_after_unlocking = std::move(idle_.front());
    idle_.erase(idle_.begin());
  }
  idle_.push_back(std::move(decoder));
}

}  // namespace braze
