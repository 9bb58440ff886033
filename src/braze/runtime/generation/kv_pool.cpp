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

int64_t pages_to_reserve(const Executable& executable, const Capacity& capacity, int64_t first_page) {
  const Plan& plan = executable.artifact->plan();
  if (capacity.kv_cache_tokens != 0) return first_page + ceil_divide(capacity.kv_cache_tokens, page_tokens(plan));
  return std::min(most_pages(plan), executable.device.memory().total / page_bytes(plan));
}

}  // namespace

KvPool::KvPool(const Executable& executable, const Capacity& capacity)
    : device_(executable.device),
      page_tokens_(braze::page_tokens(executable.artifact->plan())),
      page_bytes_(page_bytes(executable.artifact->plan())),
      first_page_(is_paged(language_model_of(executable.artifact->plan())) ? 1 : 0),
      cache_(executable, 0, pages_to_reserve(executable, capacity, first_page_)) {
  const auto [free, total] = device_.memory();
  if (capacity.kv_cache_tokens != 0) {
    if (cache_.most_pages() > free / page_bytes_) {
      fail("kv_cache_tokens is {}, which takes {}, and {} is free. Lower it, or leave it out.",
           capacity.kv_cache_tokens, format_bytes(checked_multiply(cache_.most_pages(), page_bytes_)),
           format_bytes(free));
    }
    cache_.resize(cache_.most_pages());
    cache_pages_ = pages();
    possible_pages_ = cache_.pages();
    return;
  }
  const GenerationMemory needed(executable.artifact->plan(), capacity.max_sequences, capacity.max_context);
  // A slab's page is a whole context, which may fit only just, and which the CPU backs only as it is touched.
  const int64_t margin = first_page_ == 0 ? 0 : device_.is_gpu() ? total / kMarginShare : free;
  bytes_to_leave_ = std::min(needed.working + margin, free / 2);
  possible_pages_ = std::min(cache_.most_pages(), (free - bytes_to_leave_) / page_bytes_);
  cache_pages_ = free / kCacheShare / page_bytes_;
}

void KvPool::grow(int64_t pages) {
  const int64_t wanted = first_page_ + pages;
  if (wanted > cache_.most_pages()) return;
  if (wanted > possible_pages_ && Clock::now() - asked_at_ < std::chrono::seconds(1)) return;
  asked_at_ = Clock::now();
  failure_.clear();
  try {
    const int64_t spare = std::max<int64_t>(device_.memory().free - bytes_to_leave_, 0);
    possible_pages_ = std::min(cache_.most_pages(), cache_.pages() + spare / page_bytes_);
    if (wanted > possible_pages_) return;
    const int64_t usual = std::clamp(cache_.pages() * page_bytes_ / 4, kLeastGrowthBytes, kMostGrowthBytes);
    cache_.resize(std::clamp(cache_.pages() + usual / page_bytes_, wanted, possible_pages_));
  } catch (const Error& error) {
    possible_pages_ = cache_.pages();
    failure_ = error.what();
  }
}

std::string KvPool::shortage(int64_t tokens) const {
  if (!failure_.empty()) return failure_;
  const int64_t pages = ceil_divide(tokens, page_tokens_);
  return fmt::format(
      "out of memory: {} is needed for the KV cache of {} tokens, and there is room for at most {}. Free some, use "
      "fewer tokens, or compile with --quantize{}.",
      format_bytes(pages * page_bytes_), pages * page_tokens_, format_bytes(most_pages() * page_bytes_),
      first_page_ == 0 ? " or a lower --max-context" : "");
}

}  // namespace braze
