#include "braze/engine/block_manager.h"

#include <algorithm>
#include <functional>
#include <random>
#include <utility>

#include "braze/support/error.h"
#include "braze/support/hash.h"

namespace braze::engine {

size_t BlockManager::PrefixHash::operator()(const Prefix& prefix) const {
  uint64_t hash = hash_text(hash_combine(seed, prefix.parent), prefix.salt);
  for (const int32_t id : prefix.ids) hash = hash_combine(hash, static_cast<uint64_t>(id));
  return hash;
}

BlockManager::BlockManager(PagePool& pool, bool caches_prefixes)
    : pool_(pool),
      page_tokens_(pool.page_tokens()),
      caches_prefixes_(caches_prefixes),
      cache_(0, PrefixHash{std::random_device()()}) {
  grow(0);
}

bool BlockManager::can_give(int64_t pages) {
  const auto lacking = [&](int64_t evicted) { return pages - std::ssize(free_) - evicted; };
  // First so as to leave the prefix cache its share, and failing that, at its expense.
  for (const int64_t evicted : {std::max<int64_t>(std::ssize(unheld_) - pool_.cache_pages(), 0), std::ssize(unheld_)}) {
    if (lacking(evicted) > 0) grow(lacking(evicted));
  }
  return lacking(std::ssize(unheld_)) <= 0;
}

void BlockManager::extend(PageTable& table, int64_t tokens) {
  while (std::ssize(table.pages) < pages_for(tokens)) {
    BRAZE_ASSERT(!free_.empty() || !unheld_.empty());
    if (free_.empty()) evict(unheld_.front());
    std::ranges::pop_heap(free_, std::greater());
    table.pages.push_back(free_.back());
    free_.pop_back();
    hold(table.pages.back());
  }
}

int64_t BlockManager::truncate(PageTable& table, int64_t tokens) {
  if (tokens / page_tokens_ < table.published) {
    table.published = tokens / page_tokens_;
    tokens = table.published * page_tokens_;
  }
  // From the end, so that a page is evicted before the one that it follows.
  for (; std::ssize(table.pages) > pages_for(tokens); table.pages.pop_back()) release(table.pages.back());
  return tokens;
}

void BlockManager::publish(PageTable& table, std::span<const int64_t> ids, const std::string& salt) {
  if (!caches_prefixes_) return;
  for (; table.published < std::ssize(ids) / page_tokens_; ++table.published) {
    int32_t& own = table.pages[table.published];
    const auto [entry, is_new] = cache_.try_emplace(next_prefix(table, ids, salt), own);
    if (is_new) {
      pages_[own].prefix = &entry->first;
      pages_[own].serial = ++serials_;
    } else {
      hold(entry->second);
      release(std::exchange(own, entry->second));
    }
  }
}

bool BlockManager::take_cached(PageTable& table, std::span<const int64_t> ids, const std::string& salt) {
  const int64_t before = table.published;
  for (; caches_prefixes_ && table.published < std::ssize(ids) / page_tokens_; ++table.published) {
    const auto entry = cache_.find(next_prefix(table, ids, salt));
    if (entry == cache_.end()) break;
    truncate(table, table.published * page_tokens_);
    table.pages.push_back(entry->second);
    hold(entry->second);
  }
  return table.published > before;
}

void BlockManager::trim() {
  auto kept = static_cast<int32_t>(pages_.size());
  for (; kept > pool_.cache_pages() && pages_[kept - 1].holders == 0; --kept) {
    if (pages_[kept - 1].prefix != nullptr) evict(kept - 1);
  }
  if (kept == std::ssize(pages_)) return;
  std::erase_if(free_, [&](int32_t page) { return page >= kept; });
  std::ranges::make_heap(free_, std::greater());
  pages_.resize(kept);
  pool_.shrink(kept);
}

BlockManager::Prefix BlockManager::next_prefix(const PageTable& table, std::span<const int64_t> ids,
                                               const std::string& salt) const {
  const std::span own = ids.subspan(table.published * page_tokens_, page_tokens_);
  if (table.published == 0) return {0, salt, {own.begin(), own.end()}};
  return {pages_[table.pages[table.published - 1]].serial, "", {own.begin(), own.end()}};
}

void BlockManager::grow(int64_t more) {
  if (more > 0) pool_.grow(std::ssize(pages_) + more);
  for (; std::ssize(pages_) < pool_.pages(); pages_.emplace_back()) add_free(static_cast<int32_t>(pages_.size()));
}

void BlockManager::hold(int32_t page) {
  if (pages_[page].holders++ == 0 && pages_[page].prefix != nullptr) unheld_.erase(pages_[page].place);
}

void BlockManager::release(int32_t page) {
  if (--pages_[page].holders > 0) return;
  if (pages_[page].prefix == nullptr) return add_free(page);
  pages_[page].place = unheld_.insert(unheld_.end(), page);
}

void BlockManager::evict(int32_t page) {
  unheld_.erase(pages_[page].place);
  cache_.erase(cache_.find(*std::exchange(pages_[page].prefix, nullptr)));
  add_free(page);
}

void BlockManager::add_free(int32_t page) {
  free_.push_back(page);
  std::ranges::push_heap(free_, std::greater());
}

}  // namespace braze::engine
