// A KvCache that grows and shrinks for the engine, within what the device can spare.
#pragma once

#include <chrono>

#include "braze/engine/block_manager.h"
#include "braze/plan/language_model.h"
#include "braze/runtime/kv_cache.h"

namespace braze {

class KvPool final : public engine::PagePool {
 public:
  KvPool(const Executable& executable, const Capacity& capacity);

  const KvCache& cache() const { return cache_; }
  // Where the pool's page 0 is in the cache. Those before it are for padding.
  int64_t first_page() const { return first_page_; }

  int64_t page_tokens() const override { return page_tokens_; }
  int64_t pages() const override { return std::max<int64_t>(cache_.pages() - first_page_, 0); }
  int64_t most_pages() const override { return std::max<int64_t>(possible_pages_ - first_page_, 0); }
  void grow(int64_t pages) override;
  void shrink(int64_t pages) override { cache_.resize(first_page_ + pages); }
  int64_t cache_pages() const override { return cache_pages_; }
  std::string shortage(int64_t tokens) const override;

 private:
  using Clock = std::chrono::steady_clock;

  Device& device_;
  int64_t page_tokens_;
  int64_t page_bytes_;
  int64_t first_page_;
  KvCache cache_;
  int64_t cache_pages_ = 0;
  int64_t bytes_to_leave_ = 0;

  // What the device had room for when it was last asked, which is slow.
  int64_t possible_pages_ = 0;
  Clock::time_point asked_at_;
  std::string failure_;  // of the latest growth, if the device raised it
};

}  // namespace braze
