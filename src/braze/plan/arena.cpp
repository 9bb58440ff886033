#include "braze/plan/arena.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "braze/support/arithmetic.h"
#include "braze/support/tensor.h"

namespace braze {
namespace {

// A best-fit allocator over a range that grows at its end.
class Heap {
 public:
  int64_t size() const { return size_; }

  int64_t allocate(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const int64_t offset = fit->second;
      const int64_t spare = take_gap(offset) - bytes;
      if (spare > 0) add_gap(offset + bytes, spare);
      return offset;
    }
    const int64_t offset = size_ - take_gap_ending_at(size_);
    size_ = checked_add(offset, bytes);
    return offset;
  }

  void free(int64_t offset, int64_t bytes) {
    const int64_t before = take_gap_ending_at(offset);
    add_gap(offset - before, before + bytes + take_gap(offset + bytes));
  }

 private:
  void add_gap(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  // These return the gap's size, or 0 if there is none.
  int64_t take_gap(int64_t offset) {
    const auto gap = by_offset_.extract(offset);
    if (gap.empty()) return 0;
    by_size_.erase({gap.mapped(), offset});
    return gap.mapped();
  }

  int64_t take_gap_ending_at(int64_t end) {
    const auto after = by_offset_.lower_bound(end);
    if (after == by_offset_.begin()) return 0;
    const auto [offset, bytes] = *std::prev(after);
    return offset + bytes == end ? take_gap(offset) : 0;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t size_ = 0;
};

struct Lifetime {
  int first = -1;
  int last = -1;
};

std::vector<Lifetime> lifetimes_of(const Bucket& bucket) {
  std::vector<Lifetime> lifetimes(bucket.buffers.size());
  for (int time = 0; time < std::ssize(bucket.launches); ++time) {
    for (const auto* touched : {&bucket.launches[time].reads, &bucket.launches[time].writes}) {
      for (const int buffer : *touched) {
        if (lifetimes[buffer].first < 0) lifetimes[buffer].first = time;
        lifetimes[buffer].last = time;
      }
    }
  }
  return lifetimes;
}

struct Event {
  int time = 0;
  bool is_death = false;
  int64_t bytes = 0;
  int buffer = 0;

  // A launch's results are placed, largest first, before its operands are freed.
  auto order() const { return std::tuple(time, is_death, -bytes, buffer); }
};

}  // namespace

ArenaLayout plan_arena(const Bucket& bucket, const SymbolValues& symbols) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(bucket);
  std::vector<Event> events;
  for (int i = 0; i < std::ssize(bucket.buffers); ++i) {
    if (bucket.buffers[i].space != Buffer::Space::kArena || lifetimes[i].first < 0) continue;
    const int64_t exact = byte_size(bucket.buffers[i].type, symbols);
    if (exact == 0) continue;
    const int64_t bytes = checked_add(exact, kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
    events.push_back({lifetimes[i].first, false, bytes, i});
    events.push_back({lifetimes[i].last, true, bytes, i});
  }
  std::ranges::sort(events, {}, &Event::order);

  Heap heap;
  std::vector<int64_t> offsets(bucket.buffers.size());
  for (const Event& event : events) {
    if (event.is_death) {
      heap.free(offsets[event.buffer], event.bytes);
    } else {
      offsets[event.buffer] = heap.allocate(event.bytes);
    }
  }
  return {std::move(offsets), heap.size()};
}

int64_t byte_size(const TensorType& type, const SymbolValues& symbols) {
  return checked_multiply(element_count(evaluate(type.shape, symbols)), size_of(type.dtype));
}

}  // namespace braze
