#include "braze/engine/page_store.h"

#include <algorithm>
#include <functional>
#include <random>
#include <utility>

#include "braze/support/error.h"
#include "braze/support/hash.h"

namespace braze::engine {

size_t PageStore::KeyHash::operator()(const PageKey& key) const {
  uint64_t hash = hash_text(hash_combine(seed, key.parent), key.salt);
  for (const int32_t id : key.ids) hash = hash_combine(hash, static_cast<uint64_t>(id));
  return hash;
}

PageStore::PageStore(PagePool& pool, PageKind kind)
    : pool_(pool), kind_(kind), cache_(0, KeyHash{std::random_device()()}) {
  grow(0);
}

bool PageStore::can_give(int64_t pages) {
  const auto lacking = [&](int64_t evicted) { return pages - std::ssize(free_) - evicted; };
  // First so as to leave the prefix cache its share, and failing that, at its expense.
  for (const int64_t evicted : {beyond_share(), std::ssize(unheld_)}) {
    if (lacking(evicted) > 0) grow(lacking(evicted));
  }
  return lacking(std::ssize(unheld_)) <= 0;
}

bool PageStore::is_growing_for(int64_t pages) {
  const int64_t lacking = pages - std::ssize(free_) - beyond_share();
  if (lacking <= 0) return false;
  const bool has_more = pool_.grow_a_little(kind_, std::ssize(pages_) + lacking);
  grow(0);
  return has_more;
}

int64_t PageStore::beyond_share() const { return std::max<int64_t>(std::ssize(unheld_) - pool_.cache_pages(), 0); }

int32_t PageStore::give() {
  BRAZE_ASSERT(!free_.empty() || !unheld_.empty());
  if (free_.empty()) evict(unheld_.front());
  std::ranges::pop_heap(free_, std::greater());
  const int32_t page = free_.back();
  free_.pop_back();
  hold(page);
  return page;
}

void PageStore::hold(int32_t page) {
  if (pages_[page].holders++ == 0 && pages_[page].key != nullptr) unheld_.erase(pages_[page].place);
}

void PageStore::release(int32_t page) {
  if (--pages_[page].holders > 0) return;
  if (pages_[page].key == nullptr) return add_free(page);
  pages_[page].place = unheld_.insert(unheld_.end(), page);
}

int32_t PageStore::publish(int32_t page, PageKey key) {
  const auto [entry, is_new] = cache_.try_emplace(std::move(key), page);
  if (is_new) {
    pages_[page].key = &entry->first;
    pages_[page].serial = ++serials_;
  } else {
    hold(entry->second);
    release(page);
  }
  return entry->second;
}

std::optional<int32_t> PageStore::find(const PageKey& key) const {
  const auto entry = cache_.find(key);
  return entry != cache_.end() ? std::optional(entry->second) : std::nullopt;
}

void PageStore::trim() {
  auto kept = static_cast<int32_t>(pages_.size());
  for (; kept > pool_.cache_pages() && pages_[kept - 1].holders == 0; --kept) {
    if (pages_[kept - 1].key != nullptr) evict(kept - 1);
  }
  std::erase_if(free_, [&](int32_t page) { return page >= kept; });
  std::ranges::make_heap(free_, std::greater());
  pages_.resize(kept);
  pool_.shrink(kind_, kept);
}

void PageStore::grow(int64_t more) {
  if (more > 0) pool_.grow(kind_, std::ssize(pages_) + more);
  for (; std::ssize(pages_) < pool_.pages(kind_); pages_.emplace_back()) add_free(static_cast<int32_t>(pages_.size()));
}

void PageStore::evict(int32_t page) {
  unheld_.erase(pages_[page].place);
  cache_.erase(cache_.find(*std::exchange(pages_[page].key, nullptr)));
  add_free(page);
}

void PageStore::add_free(int32_t page) {
  free_.push_back(page);
  std::ranges::push_heap(free_, std::greater());
}

}  // namespace braze::engine
