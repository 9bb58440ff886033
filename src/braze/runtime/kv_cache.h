// A plan's states on the device: each layer's keys and values, for some number of pages.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "braze/plan/language_model.h"
#include "braze/runtime/executable.h"

namespace braze {

// A format-1 model's page is a whole sequence.
class KvCache {
 public:
  // It starts out undefined. Whoever runs on it must name no page past these.
  KvCache(const Executable& executable, int64_t pages) : KvCache(executable, pages, pages) {}
  KvCache(const Executable& executable, int64_t pages, int64_t most_pages);

  int64_t pages(PageKind kind) const { return pages_[static_cast<size_t>(kind)]; }
  // Of each kind.
  int64_t most_pages() const { return most_pages_; }
  // They never change.
  std::span<std::byte* const> addresses() const { return addresses_; }

  // The pages that stay keep their contents, and may be in use. If it fails, the cache is as it was.
  // With `layers`, only the first so many grow, and the pages count once that is all of them.
  void resize(PageKind kind, int64_t pages, size_t layers = SIZE_MAX);
  // For timing: fills it with values in [-1, 1), and waits.
  void fill_with_noise() const;

 private:
  Device& device_;
  const Plan& plan_;
  std::array<int64_t, 2> pages_{};
  int64_t most_pages_;
  std::vector<std::unique_ptr<Reservation>> layers_;
  std::vector<std::byte*> addresses_;
};

}  // namespace braze
