// The KV cache's pages: who holds each, and which prefix it caches.
//
// A full page is published under its tokens and the page before it, so the cache is a trie and a hit compares tokens.
// A published page is never written. Once nobody holds it, it stays until its room is needed, the least recently used
// going first. A page may be given away while an earlier step still uses it, since steps run in order.
#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

namespace braze::engine {

// The memory behind the pages, which are numbered from 0.
class PagePool {
 public:
  virtual ~PagePool() = default;
  virtual int64_t page_tokens() const = 0;
  virtual int64_t pages() const = 0;
  // That it could grow to, as far as it knows.
  virtual int64_t most_pages() const = 0;
  // To at least so many pages, or not at all.
  virtual void grow(int64_t pages) = 0;
  // The pages past these are not in use, by the device either.
  virtual void shrink(int64_t pages) = 0;
  // How many pages may be kept for the prefix cache's sake alone, where the pool could be smaller.
  virtual int64_t cache_pages() const = 0;
  // Why it can't hold one sequence of so many tokens, and what to do.
  virtual std::string shortage(int64_t tokens) const = 0;
};

// One sequence's pages.
struct PageTable {
  std::vector<int32_t> pages;
  int64_t published = 0;  // the first so many, which others may hold too
};

class BlockManager {
 public:
  BlockManager(PagePool& pool, bool caches_prefixes);

  int64_t page_tokens() const { return page_tokens_; }
  int64_t pages_for(int64_t tokens) const { return (tokens + page_tokens_ - 1) / page_tokens_; }
  int64_t pages_held() const { return std::ssize(pages_) - std::ssize(free_) - std::ssize(unheld_); }
  int64_t most_pages() const { return pool_.most_pages(); }
  int64_t holders(int32_t page) const { return pages_[page].holders; }

  // Whether so many more pages can be given. It grows the pool for them, if it can.
  bool can_give(int64_t pages);
  // Up to room for so many tokens, which can_give has allowed.
  void extend(PageTable& table, int64_t tokens);
  // To at most so many tokens. Returns how many it still has: a published page can't be written, so it goes whole.
  int64_t truncate(PageTable& table, int64_t tokens);

  // Publishes the full pages of `ids`, which steps already enqueued have written. One that the cache has too is
  // exchanged for the cache's.
  void publish(PageTable& table, std::span<const int64_t> ids, const std::string& salt);
  // Continues the table's published pages with the cache's, as far as they match `ids`, in place of its other pages.
  // Returns whether there were any.
  bool take_cached(PageTable& table, std::span<const int64_t> ids, const std::string& salt);

  // Gives back what the pool has beyond the pages that are held and the prefix cache's share. No step is under way.
  void trim();

 private:
  struct Prefix {
    uint64_t parent = 0;  // the serial of the page before
    std::string salt;     // of a first page
    std::vector<int32_t> ids;

    bool operator==(const Prefix&) const = default;
  };
  struct PrefixHash {
    uint64_t seed;  // random, so that no caller can choose prompts that collide
    size_t operator()(const Prefix& prefix) const;
  };
  struct Page {
    int64_t holders = 0;
    const Prefix* prefix = nullptr;      // if it is published
    uint64_t serial = 0;                 // never reused, so an evicted page's children can't be reached
    std::list<int32_t>::iterator place;  // in unheld_
  };

  Prefix next_prefix(const PageTable& table, std::span<const int64_t> ids, const std::string& salt) const;
  void grow(int64_t more);
  void hold(int32_t page);
  void release(int32_t page);
  void evict(int32_t page);
  void add_free(int32_t page);

  PagePool& pool_;
  int64_t page_tokens_;
  bool caches_prefixes_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_;  // a heap with the lowest on top, which keeps the pool's end free to trim
  std::list<int32_t> unheld_;  // published, the least recently used first
  std::unordered_map<Prefix, int32_t, PrefixHash> cache_;
  uint64_t serials_ = 0;
};

}  // namespace braze::engine
