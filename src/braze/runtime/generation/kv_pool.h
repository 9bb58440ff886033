// A KvCache that grows and shrinks for the engine, within what the device can spare.
#pragma once

#include <chrono>

#include "braze/engine/page_store.h"
#include "braze/runtime/kv_cache.h"

namespace braze {

class KvPool final : public engine::PagePool {
 public:
  KvPool(const Executable& executable, const Capacity& capacity);

  const KvCache& cache() const { return cache_; }
  // Where the pool's page 0 is in the cache. Those before it are for padding.
  int64_t first_page() const { return first_page_; }

  int64_t page_tokens() const override { return page_tokens_; }
  int64_t window() const override { return language_model_of(plan_).window.value_or(0); }
  int64_t pages(PageKind kind) const override { return std::max<int64_t>(cache_.pages(kind) - first_page_, 0); }
  int64_t most_pages(PageKind kind) const override;
  void grow(PageKind kind, int64_t pages) override;
  bool grow_a_little(PageKind kind, int64_t pages) override;
  void shrink(PageKind kind, int64_t pages) override;
  int64_t cache_pages() const override { return cache_pages_; }
  std::string shortage(int64_t tokens) const override;

 private:
  using Clock = std::chrono::steady_clock;

  struct Growth {
    int64_t goal = 0;   // the cache's pages after it, or 0 if none is under way
    size_t layers = 0;  // that have them
  };

  void allocate_at_once(const Capacity& capacity);
  int64_t size_for(PageKind kind, int64_t pages);
  bool grow_layers(PageKind kind, int64_t pages, size_t layers);
  int64_t cost(PageKind kind) const;
  int64_t cache_bytes() const;

  Device& device_;
  const Plan& plan_;
  int64_t page_tokens_;
  int64_t first_page_;
  int64_t running_pages_;  // the most that running sequences can ask for, with the one that each has to spare
  bool is_fixed_;
  KvCache cache_;
  int64_t cache_pages_ = 0;
  int64_t bytes_to_leave_ = 0;

  // What the device had room for when it was last asked, which is slow. Both kinds of page draw on it.
  int64_t possible_bytes_ = 0;
  Clock::time_point asked_at_;
  std::array<Growth, 2> growths_;  // for each kind
  std::string failure_;            // of the latest growth, if the device raised it
};

}  // namespace braze
