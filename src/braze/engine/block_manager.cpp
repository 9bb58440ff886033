#include "braze/engine/block_manager.h"

#include <algorithm>
#include <utility>

namespace braze::engine {

BlockManager::BlockManager(PagePool& pool, bool caches_prefixes)
    : page_tokens_(pool.page_tokens()),
      window_(pool.window()),
      caches_prefixes_(caches_prefixes),
      global_(pool, PageKind::kGlobal),
      windowed_(pool, PageKind::kWindow) {}

int64_t BlockManager::writable_end(const PageTable& table) const {
  return (window_ > 0 ? table.window_end() : std::ssize(table.pages)) * page_tokens_;
}

bool BlockManager::can_extend(const PageTable& table, Room room, int64_t spare_pages) {
  const auto can_give = [&](PageStore& from, int64_t pages) {
    return pages <= 0 || from.can_give(pages + spare_pages);
  };
  return can_give(global_, pages_for(room.tokens) - std::ssize(table.pages)) &&
         (window_ == 0 || can_give(windowed_, pages_for(room.window_tokens) - table.window_end()));
}

bool BlockManager::is_growing_for(const PageTable& table, Room room, int64_t spare_pages) {
  return global_.is_growing_for(pages_for(room.tokens) - std::ssize(table.pages) + spare_pages) ||
         (window_ > 0 && windowed_.is_growing_for(pages_for(room.window_tokens) - table.window_end() + spare_pages));
}

void BlockManager::extend(PageTable& table, Room room) {
  while (std::ssize(table.pages) < pages_for(room.tokens)) table.pages.push_back(global_.give());
  while (window_ > 0 && table.window_end() < pages_for(room.window_tokens)) {
    table.window_pages.push_back(windowed_.give());
  }
}

int64_t BlockManager::truncate(PageTable& table, int64_t tokens) {
  if (tokens / page_tokens_ < table.published) tokens -= tokens % page_tokens_;
  if (first_window_page(tokens) < table.window_start) tokens = table.window_start = 0;
  table.published = std::min(table.published, tokens / page_tokens_);
  // From the end, so that a page is evicted before the one that it follows.
  for (; std::ssize(table.pages) > pages_for(tokens); table.pages.pop_back()) global_.release(table.pages.back());
  for (; table.window_end() > pages_for(tokens); table.window_pages.pop_back()) {
    windowed_.release(table.window_pages.back());
  }
  return tokens;
}

void BlockManager::slide(PageTable& table, int64_t position) {
  const int64_t behind = first_window_page(position - position % page_tokens_) - table.window_start;
  if (behind <= 0) return;
  for (const int32_t page : std::span(table.window_pages).first(behind)) windowed_.release(page);
  table.window_pages.erase(table.window_pages.begin(), table.window_pages.begin() + behind);
  table.window_start += behind;
}

void BlockManager::publish(PageTable& table, std::span<const int64_t> ids, const std::string& salt) {
  for (; caches_prefixes_ && table.published < std::ssize(ids) / page_tokens_; ++table.published) {
    int32_t& page = table.pages[table.published];
    page = global_.publish(page, key_after(std::span(table.pages).first(table.published), ids, salt));
    if (window_ == 0 || table.published < table.window_start) continue;
    int32_t& window_page = table.window_pages[table.published - table.window_start];
    window_page = windowed_.publish(window_page, window_key(page));
  }
}

bool BlockManager::take_cached(PageTable& table, std::span<const int64_t> ids, const std::string& salt) {
  PageTable cached{{table.pages.begin(), table.pages.begin() + table.published}};
  while (caches_prefixes_ && std::ssize(cached.pages) < std::ssize(ids) / page_tokens_) {
    const std::optional<int32_t> page = global_.find(key_after(cached.pages, ids, salt));
    if (!page) break;
    cached.pages.push_back(*page);
  }
  if (window_ > 0) find_window(cached, table.published + 1);
  cached.published = std::ssize(cached.pages);
  if (cached.published <= table.published) return false;
  for (const int32_t page : cached.pages) global_.hold(page);
  for (const int32_t page : cached.window_pages) windowed_.hold(page);
  truncate(table, 0);
  table = std::move(cached);
  return true;
}

void BlockManager::trim() {
  global_.trim();
  windowed_.trim();
}

// That the query at this position reads.
int64_t BlockManager::first_window_page(int64_t position) const {
  return window_ == 0 ? 0 : std::max<int64_t>(position - window_ + 1, 0) / page_tokens_;
}

PageKey BlockManager::key_after(std::span<const int32_t> pages, std::span<const int64_t> ids,
                                const std::string& salt) const {
  const std::span own = ids.subspan(pages.size() * page_tokens_, page_tokens_);
  if (pages.empty()) return {0, salt, {own.begin(), own.end()}};
  return {global_.serial(pages.back()), "", {own.begin(), own.end()}};
}

// Shortens a hit until the cache has the window before its end, or it has too few pages to be of use.
void BlockManager::find_window(PageTable& cached, int64_t fewest_pages) const {
  cached.window_start = std::ssize(cached.pages);
  while (std::ssize(cached.pages) >= fewest_pages &&
         cached.window_start > first_window_page(std::ssize(cached.pages) * page_tokens_)) {
    if (const std::optional<int32_t> page = windowed_.find(window_key(cached.pages[--cached.window_start]))) {
      cached.window_pages.push_back(*page);
    } else {
      cached.pages.resize(cached.window_start);
      cached.window_pages.clear();
    }
  }
  std::ranges::reverse(cached.window_pages);
}

}  // namespace braze::engine
