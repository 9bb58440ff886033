// Sequences' pages, and the prefix cache.
//
// A full page is published under its tokens and the page before it, so the cache is a trie and a hit compares tokens.
// Layers with a sliding window have pages of their own, which a sequence holds only while it can see them. Each is
// published under the global page of the same tokens, so a hit ends where the cache still has a whole window.
#pragma once

#include <span>

#include "braze/engine/page_store.h"

namespace braze::engine {

// One sequence's pages.
struct PageTable {
  int64_t window_end() const { return window_start + std::ssize(window_pages); }

  std::vector<int32_t> pages;
  int64_t published = 0;  // the first so many, which others may hold too
  std::vector<int32_t> window_pages;
  int64_t window_start = 0;  // the place in `pages` of the first of those
};

// The tokens that a table is to have pages for, of each kind.
struct Room {
  int64_t tokens = 0;
  int64_t window_tokens = tokens;
};

class BlockManager {
 public:
  BlockManager(PagePool& pool, bool caches_prefixes);

  int64_t page_tokens() const { return page_tokens_; }
  int64_t pages_for(int64_t tokens) const { return (tokens + page_tokens_ - 1) / page_tokens_; }
  const PageStore& store(PageKind kind) const { return kind == PageKind::kGlobal ? global_ : windowed_; }
  // The position before which a step may write.
  int64_t writable_end(const PageTable& table) const;

  // Whether it could be, with so many pages to spare of each kind that it lacks. It grows the pool, if it can.
  bool can_extend(const PageTable& table, Room room, int64_t spare_pages = 0);
  // Grows the pool for that a little at a time. False once can_extend would take no time.
  bool is_growing_for(const PageTable& table, Room room, int64_t spare_pages = 0);
  void extend(PageTable& table, Room room);
  // To at most so many tokens. Returns how many it still has: a published page can't be written, so it goes whole,
  // and all go if the window has moved past what the next token would read.
  int64_t truncate(PageTable& table, int64_t tokens);
  // Frees the window pages that no query reads from the start of this position's page on.
  void slide(PageTable& table, int64_t position);

  // Publishes the full pages of `ids`, which steps already enqueued have written. One that the cache has too is
  // exchanged for the cache's.
  void publish(PageTable& table, std::span<const int64_t> ids, const std::string& salt);
  // Continues the table's published pages with the cache's, as far as they match `ids`, in place of its other pages.
  // Returns whether there were any.
  bool take_cached(PageTable& table, std::span<const int64_t> ids, const std::string& salt);

  void trim();

 private:
  int64_t first_window_page(int64_t position) const;
  PageKey key_after(std::span<const int32_t> pages, std::span<const int64_t> ids, const std::string& salt) const;
  PageKey window_key(int32_t global_page) const { return {global_.serial(global_page)}; }
  void find_window(PageTable& cached, int64_t fewest_pages) const;

  int64_t page_tokens_;
  int64_t window_;
  bool caches_prefixes_;
  PageStore global_;
  PageStore windowed_;
};

}  // namespace braze::engine
