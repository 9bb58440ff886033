// Keeps a few of a model's decoders between calls, with their caches and graphs.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "braze/runtime/decoder.h"
#include "braze/support/locks.h"

namespace braze {

struct GenerationCounters : LaunchCounters {
  int64_t caches_allocated = 0;
};

// Safe to use from any thread.
class DecoderPool : public std::enable_shared_from_this<DecoderPool> {
 public:
  struct GiveBack {
    std::shared_ptr<DecoderPool> pool;
    void operator()(Decoder* decoder) const { pool->put(std::unique_ptr<Decoder>(decoder)); }
  };
  using Lease = std::unique_ptr<Decoder, GiveBack>;

  explicit DecoderPool(std::shared_ptr<const Executable> executable);

  // With room for `fewest` sequences, or for up to `most` if such a one is idle.
  Lease take(int64_t fewest, int64_t most);

  // Of the leases that have ended.
  GenerationCounters counters() const;

 private:
  std::unique_ptr<Decoder> take_idle(int64_t fewest, int64_t most);
  void free_idle_below(int64_t sequences);
  void put(std::unique_ptr<Decoder> decoder);

  std::shared_ptr<const Executable> executable_;
  mutable ForkSafeMutex mutex_;
  std::vector<std::unique_ptr<Decoder>> idle_;  // the latest used last
  GenerationCounters counters_;
};

}  // namespace braze
