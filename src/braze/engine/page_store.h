// The pages of one kind: who holds each, and the key under which it is cached.
//
// A published page is never written. Once nobody holds it, it stays until its room is needed, the least recently used
// going first. A page may be given away while an earlier step still uses it, since steps run in order.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "braze/plan/language_model.h"

namespace braze::engine {

// The memory behind the pages. Those of each kind are numbered from 0.
class PagePool {
 public:
  virtual ~PagePool() = default;
  virtual int64_t page_tokens() const = 0;
  // The tokens that a query reads from window pages, with its own. 0 if the model has no such pages.
  virtual int64_t window() const = 0;
  virtual int64_t pages(PageKind kind) const = 0;
  // That it could grow to, as far as it knows.
  virtual int64_t most_pages(PageKind kind) const = 0;
  // To at least so many pages, or not at all.
  virtual void grow(PageKind kind, int64_t pages) = 0;
  // Does a part of that, which takes about as long as a step. Returns whether there is more to do.
  virtual bool grow_a_little(PageKind /*kind*/, int64_t /*pages*/) { return false; }
  // The pages past these are not in use, by the device either. It also gives up a growth that is under way.
  virtual void shrink(PageKind kind, int64_t pages) = 0;
  // How many pages of each kind may be kept for the prefix cache's sake alone, where the pool could be smaller.
  virtual int64_t cache_pages() const = 0;
  // Why it can't hold one sequence of so many tokens, and what to do.
  virtual std::string shortage(int64_t tokens) const = 0;
};

struct PageKey {
  uint64_t parent = 0;  // a page's serial
  std::string salt;
  std::vector<int32_t> ids;

  bool operator==(const PageKey&) const = default;
};

class PageStore {
 public:
  PageStore(PagePool& pool, PageKind kind);

  int64_t held() const { return std::ssize(pages_) - std::ssize(free_) - std::ssize(unheld_); }
  int64_t most_pages() const { return pool_.most_pages(kind_); }
  int64_t holders(int32_t page) const { return pages_[page].holders; }
  // Of a published page. None is reused, so the keys that name an evicted page can't be reached.
  uint64_t serial(int32_t page) const { return pages_[page].serial; }

  // Whether so many more pages can be given. It grows the pool for them, if it can.
  bool can_give(int64_t pages);
  // The same growth, a little at a time. False once can_give would take no time.
  bool is_growing_for(int64_t pages);
  // One that can_give has allowed, held once.
  int32_t give();
  void hold(int32_t page);
  void release(int32_t page);

  // Returns the page that its holder now has: the cache's, if that has the key already.
  int32_t publish(int32_t page, PageKey key);
  std::optional<int32_t> find(const PageKey& key) const;

  // Gives back what the pool has beyond the pages that are held and the prefix cache's share. No step is under way.
  void trim();

 private:
  struct KeyHash {
    uint64_t seed;  // random, so that no caller can choose prompts that collide
    size_t operator()(const PageKey& key) const;
  };
  struct Page {
    int64_t holders = 0;
    const PageKey* key = nullptr;  // if it is published
    uint64_t serial = 0;
    std::list<int32_t>::iterator place;  // in unheld_
  };

  int64_t beyond_share() const;
  void grow(int64_t more);
  void evict(int32_t page);
  void add_free(int32_t page);

  PagePool& pool_;
  PageKind kind_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_;  // a heap with the lowest on top, which keeps the pool's end free to trim
  std::list<int32_t> unheld_;  // published, the least recently used first
  std::unordered_map<PageKey, int32_t, KeyHash> cache_;
  uint64_t serials_ = 0;
};

}  // namespace braze::engine
