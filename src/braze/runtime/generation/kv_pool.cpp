#include "braze/runtime/generation/kv_pool.h"

#include <algorithm>

#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// Each growth is a few calls to the driver for each layer, so it is by a quarter, within these.
constexpr int64_t kLeastGrowthBytes = int64_t{64} << 20;
constexpr int64_t kMostGrowthBytes = int64_t{2} << 30;
// Of the memory that is free at the start, the part that pages which nobody holds may keep.
constexpr int64_t kCacheShare = 8;
// Of a GPU's memory, the part that is left for graphs, libraries and others.
constexpr int64_t kMarginShare = 20;
// Windows let a pool hold more tokens than its memory would in every layer. Addresses are reserved for so many times.
constexpr int64_t kMostWindowGain = 16;

int64_t pages_to_reserve(const Executable& executable, const Capacity& capacity, int64_t first_page) {
  const Plan& plan = executable.artifact->plan();
  if (capacity.kv_cache_tokens != 0) return first_page + ceil_divide(capacity.kv_cache_tokens, page_tokens(plan));
  const int64_t least_bytes = std::max(page_bytes(plan, PageKind::kGlobal), page_bytes(plan) / kMostWindowGain);
  return std::min(most_pages(plan), executable.device.memory().total / least_bytes);
}

}  // namespace

KvPool::KvPool(const Executable& executable, const Capacity& capacity)
    : device_(executable.device),
      plan_(executable.artifact->plan()),
      page_tokens_(braze::page_tokens(plan_)),
      first_page_(is_paged(language_model_of(plan_)) ? 1 : 0),
      running_pages_(capacity.max_sequences * (ceil_divide(capacity.max_context, page_tokens_) + 1)),
      is_fixed_(capacity.kv_cache_tokens != 0),
      cache_(executable, 0, pages_to_reserve(executable, capacity, first_page_)) {
  if (is_fixed_) {
    allocate_at_once(capacity);
    return;
  }
  const auto [free, total] = device_.memory();
  const GenerationMemory needed(plan_, capacity.max_sequences, capacity.max_context);
  // A slab's page is a whole context, which may fit only just, and which the CPU backs only as it is touched.
  const int64_t margin = first_page_ == 0 ? 0 : device_.is_gpu() ? total / kMarginShare : free;
  bytes_to_leave_ = std::min(needed.working + margin, free / 2);
  possible_bytes_ = free - bytes_to_leave_;
  cache_pages_ = free / kCacheShare / page_bytes(plan_);
}

void KvPool::allocate_at_once(const Capacity& capacity) {
  cache_pages_ = cache_.most_pages() - first_page_;
  const int64_t in_windows = std::min(cache_pages_, most_window_pages(plan_, capacity.max_sequences));
  possible_bytes_ = checked_add(checked_multiply(cache_.most_pages(), cost(PageKind::kGlobal)),
                                checked_multiply(first_page_ + in_windows, page_bytes(plan_, PageKind::kWindow)));
  if (const int64_t free = device_.memory().free; possible_bytes_ > free) {
    fail("kv_cache_tokens is {}, which takes {}, and {} is free. Lower it, or leave it out.", capacity.kv_cache_tokens,
         format_bytes(possible_bytes_), format_bytes(free));
  }
  cache_.resize(PageKind::kGlobal, cache_.most_pages());
  cache_.resize(PageKind::kWindow, first_page_ + in_windows);
}

// If every layer has a window, a global page has only its tokens' ids.
int64_t KvPool::cost(PageKind kind) const {
  return std::max(page_bytes(plan_, kind), page_tokens_ * size_of(DType::kI32));
}

int64_t KvPool::cache_bytes() const {
  return cache_.pages(PageKind::kGlobal) * cost(PageKind::kGlobal) +
         cache_.pages(PageKind::kWindow) * page_bytes(plan_, PageKind::kWindow);
}

int64_t KvPool::most_pages(PageKind kind) const {
  if (is_fixed_ || (kind == PageKind::kWindow && window() == 0)) return pages(kind);
  const int64_t more = std::max<int64_t>(possible_bytes_ - cache_bytes(), 0) / cost(kind);
  return std::max<int64_t>(std::min(cache_.most_pages(), cache_.pages(kind) + more) - first_page_, 0);
}

// The cache's pages, if the pool is to have at least so many. 0 if it can't.
int64_t KvPool::size_for(PageKind kind, int64_t pages) {
  if (is_fixed_ || first_page_ + pages > cache_.most_pages()) return 0;
  if (pages > most_pages(kind) && Clock::now() - asked_at_ < std::chrono::seconds(1)) return 0;
  asked_at_ = Clock::now();
  failure_.clear();
  possible_bytes_ = cache_bytes() + device_.memory().free - bytes_to_leave_;
  if (pages > most_pages(kind)) return 0;
  // By whole pages' worth, so that neither kind takes what the other will need.
  const int64_t usual = std::clamp(cache_.pages(kind) * page_bytes(plan_) / 4, kLeastGrowthBytes, kMostGrowthBytes);
  int64_t roomy = cache_.pages(kind) + usual / page_bytes(plan_);
  if (pages <= running_pages_) roomy = std::min(roomy, first_page_ + running_pages_);
  return std::clamp(roomy, first_page_ + pages, first_page_ + most_pages(kind));
}

// Takes the growth that is under way, or a new one, so many layers further. False if there can be none.
bool KvPool::grow_layers(PageKind kind, int64_t pages, size_t layers) {
  Growth& growth = growths_[static_cast<size_t>(kind)];
  try {
    if (growth.goal == 0) growth.goal = size_for(kind, pages);
    if (growth.goal == 0) return false;
    cache_.resize(kind, growth.goal, growth.layers += layers);
    if (cache_.pages(kind) == growth.goal) growth = {};
    return true;
  } catch (const Error& error) {
    growth = {};
    possible_bytes_ = cache_bytes();
    failure_ = error.what();
    return false;
  }
}

void KvPool::grow(PageKind kind, int64_t pages) {
  while (this->pages(kind) < pages && grow_layers(kind, pages, plan_.states.size())) {
  }
}

// By layers and not by the clock, so that a batch gets the same steps on every run. The CPU's memory grows in no time.
bool KvPool::grow_a_little(PageKind kind, int64_t pages) {
  constexpr size_t kLayersAtOnce = 4;
  return device_.is_gpu() && grow_layers(kind, pages, kLayersAtOnce) && this->pages(kind) < pages;
}

void KvPool::shrink(PageKind kind, int64_t pages) {
  growths_[static_cast<size_t>(kind)] = {};
  cache_.resize(kind, std::min(first_page_ + pages, cache_.pages(kind)));
}

std::string KvPool::shortage(int64_t tokens) const {
  if (!failure_.empty()) return failure_;
  const int64_t room = std::max<int64_t>(possible_bytes_ - first_page_ * page_bytes(plan_), 0);
  return fmt::format(
      "out of memory: {} is needed for the KV cache of {} tokens, and there is room for at most {}. Free some, use "
      "fewer tokens, or compile with --quantize{}.",
      format_bytes(GenerationMemory(plan_, 1, tokens).cache), round_up(tokens, page_tokens_), format_bytes(room),
      first_page_ == 0 ? " or a lower --max-context" : "");
}

}  // namespace braze
