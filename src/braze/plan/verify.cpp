// Launches run in order, so three things can run at once: the blocks of one launch, the members of one launch, and the
// start of a PDL launch beside those before it. That start touches only weights, which nothing writes; or, behind a
// launch without PDL, inputs and state that the run hasn't written; or what a launch that signals late has waited for.
// Each PDL launch waits before it ends, so one that has waited has seen the end of all before it.
#include "braze/plan/verify.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "braze/plan/validate.h"
#include "braze/support/error.h"
#include "braze/support/target.h"
#include "braze/support/text.h"

namespace braze {
namespace {

template <class Check>
std::optional<std::string> failure_of(const Check& check) {
  try {
    check();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

class LaunchVerifier {
 public:
  LaunchVerifier(const Target& target, const Bucket& bucket, const Launch& launch)
      : target_(target),
        bucket_(bucket),
        launch_(launch),
        reads_(launch.reads.begin(), launch.reads.end()),
        writes_(launch.writes.begin(), launch.writes.end()) {}

  void run() const {
    for (const int buffer : writes_) {
      if (reads_.contains(buffer) && space_of(buffer) != Buffer::Space::kState)
        refuse("both reads and writes buffer {}", buffer);
    }
    if (const auto* gemm = std::get_if<GemmCall>(&launch_.call)) check_roles(*gemm);
    if (const auto* call = std::get_if<KernelCall>(&launch_.call)) {
      if (call->uses_pdl) check_pdl(*call);
      if (!call->members.empty()) check_members(*call);
    }
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail("launch {} {}", in_quotes(launch_.name), fmt::format(format, std::forward<Args>(args)...));
  }

  Buffer::Space space_of(int buffer) const { return bucket_.buffers[buffer].space; }
  bool is_weight(int buffer) const { return space_of(buffer) == Buffer::Space::kWeight; }

  // Whether all that wrote it has ended before this launch starts.
  bool is_settled(int buffer) const {
    const std::span<const Launch> earlier(bucket_.launches.data(), &launch_);
    if (!earlier.empty() && settles(earlier.back(), buffer)) return true;
    // A launch that reads a cache early only appends to it, and early reads are of earlier tokens.
    const auto writes_it = [&](const Launch& launch) {
      const auto* call = std::get_if<KernelCall>(&launch.call);
      return std::ranges::count(launch.writes, buffer) > 0 &&
             (call == nullptr || std::ranges::count(call->early_reads, buffer) == 0);
    };
    const auto waits = [](const Launch& launch) { return !pdl_of(launch.call) || !*pdl_of(launch.call); };
    return (space_of(buffer) == Buffer::Space::kInput || space_of(buffer) == Buffer::Space::kState) &&
           !earlier.empty() && waits(earlier.front()) && std::ranges::none_of(earlier, writes_it);
  }

  void check_roles(const GemmCall& call) const {
    for (const int buffer : call.buffers_read()) {
      if (!reads_.contains(buffer) && !is_weight(buffer)) refuse("reads buffer {} without saying so", buffer);
    }
    for (const int buffer : {call.result.data.buffer, call.workspace}) {
      if (!writes_.contains(buffer)) refuse("writes buffer {} without saying so", buffer);
    }
    if (call.result.data.buffer == call.workspace) refuse("has its result in its workspace");
  }

  void check_pdl(const KernelCall& call) const {
    if (!target_.has_pdl) refuse("overlaps the one before it, but can't wait for it on {}", target_.name);
    for (const int buffer : call.early_reads) {
      if (!is_weight(buffer) && !is_settled(buffer))
        refuse("reads buffer {}, which is no weight, before it waits", buffer);
    }
  }

  void check_members(const KernelCall& call) const {
    std::unordered_map<int, size_t> writers;
    Dim blocks = 0;
    for (size_t i = 0; i < call.members.size(); ++i) {
      blocks = blocks + call.members[i].blocks;
      for (const int buffer : call.members[i].writes) {
        const size_t writer = writers.try_emplace(buffer, i).first->second;
        if (writer != i) refuse("has members {} and {} that both write buffer {}", writer, i, buffer);
        if (!writes_.contains(buffer)) refuse("writes buffer {} without saying so", buffer);
      }
    }
    for (size_t i = 0; i < call.members.size(); ++i) {
      for (const int buffer : call.members[i].reads) {
        if (const auto writer = writers.find(buffer); writer != writers.end()) {
          refuse("has a member {} that reads buffer {} while member {} writes it", i, buffer, writer->second);
        }
        if (!reads_.contains(buffer)) refuse("reads buffer {} without saying so", buffer);
      }
    }
    for (const int buffer : writes_) {
      if (!writers.contains(buffer)) refuse("has no member that writes buffer {}", buffer);
    }
    if (blocks != call.blocks) refuse("has {} blocks, but its members take {}", call.blocks, blocks);
  }

  const Target& target_;
  const Bucket& bucket_;
  const Launch& launch_;
  std::set<int> reads_;
  std::set<int> writes_;
};

void check_flow_of_data(const EntryPoint& entry, const Bucket& bucket) {
  std::vector<bool> is_written(bucket.buffers.size());
  for (const Launch& launch : bucket.launches) {
    for (const int buffer : launch.reads) {
      const Buffer::Space space = bucket.buffers[buffer].space;
      if (is_written[buffer] || (space != Buffer::Space::kArena && space != Buffer::Space::kOutput)) continue;
      fail("launch {} reads buffer {}, which nothing has written", in_quotes(launch.name), buffer);
    }
    for (const int buffer : launch.writes) is_written[buffer] = true;
  }
  // All other checks take it that buffers outside the arena share no bytes.
  std::vector<int> holders(entry.outputs.size(), -1);
  for (int id = 0; id < std::ssize(bucket.buffers); ++id) {
    if (bucket.buffers[id].space != Buffer::Space::kOutput) continue;
    int& holder = holders[bucket.buffers[id].index];
    if (holder >= 0) fail("buffers {} and {} are the same output", holder, id);
    holder = id;
  }
  for (size_t i = 0; i < holders.size(); ++i) {
    if (holders[i] < 0 || !is_written[holders[i]])
      fail("nothing writes the output {}", in_quotes(entry.outputs[i].name));
  }
}

// Follows whose data each byte of the arena holds, launch by launch.
class ArenaSimulation {
 public:
  ArenaSimulation(const Bucket& bucket, const SymbolValues& symbols, const ArenaLayout& layout)
      : bucket_(bucket), symbols_(symbols), layout_(layout), overwriters_(bucket.buffers.size(), -1) {}

  void run() {
    // A launch's writes may come before any of its reads, and before each other.
    for (const Launch& launch : bucket_.launches) {
      for (const int buffer : launch.writes) write(buffer);
      for (const auto* touched : {&launch.reads, &launch.writes}) {
        for (const int buffer : *touched) {
          if (overwriters_[buffer] < 0) continue;
          fail("launch {} needs buffer {}, whose bytes in the arena buffer {} has taken", in_quotes(launch.name),
               buffer, overwriters_[buffer]);
        }
      }
    }
  }

 private:
  struct Occupant {
    int64_t start;
    int buffer;
  };

  void write(int buffer) {
    if (bucket_.buffers[buffer].space != Buffer::Space::kArena) return;
    const int64_t start = layout_.offsets[buffer];
    const int64_t bytes = byte_size(bucket_.buffers[buffer].type, symbols_);
    if (bytes == 0) return;
    if (start < 0 || bytes > layout_.bytes - start) fail("buffer {} lies outside the arena", buffer);
    if (start % kArenaAlignment != 0) fail("buffer {} is misaligned in the arena", buffer);
    for (auto other = by_end_.upper_bound(start); other != by_end_.end() && other->second.start < start + bytes;) {
      if (other->second.buffer != buffer) overwriters_[other->second.buffer] = buffer;
      other = by_end_.erase(other);
    }
    by_end_.emplace(start + bytes, Occupant{start, buffer});
  }

  const Bucket& bucket_;
  const SymbolValues& symbols_;
  const ArenaLayout& layout_;
  std::map<int64_t, Occupant> by_end_;  // the buffers that are whole
  std::vector<int> overwriters_;        // of those that aren't
};

// The shapes that one bucket runs.
class ShapeRange {
 public:
  ShapeRange(const EntryPoint& entry, const Bucket& bucket, int64_t rows_above)
      : entry_(entry), bucket_(bucket), rows_above_(rows_above) {}

  std::set<SymbolValues> samples() const {
    constexpr int64_t kMostGrowth = 256;  // of a symbol that nothing bounds
    const auto shrink = [](const SymbolInfo& symbol, int64_t value) { return std::max(symbol.bounds.min, value / 2); };
    const auto grow = [&](const SymbolInfo& symbol, int64_t value) {
      return std::min({symbol.bounds.max, 2 * value + 1, kMostGrowth * (bucket_.typical.at(symbol.name) + 1)});
    };
    std::set shapes{bucket_.typical, furthest(shrink), furthest(grow)};
    std::erase_if(shapes, [&](const SymbolValues& shape) { return !runs(shape); });
    return shapes;
  }

 private:
  // Whether the runtime would take it. It refuses sizes that overflow, too.
  bool runs(const SymbolValues& shape) const {
    return is_admitted(shape) && !failure_of([&] { plan_arena(bucket_, shape); });
  }

  bool is_admitted(const SymbolValues& shape) const {
    const auto holds = [&](const ShapeCheck& check) {
      const int64_t excess = (check.left - check.right).evaluate(shape);
      return check.relation == ShapeCheck::Relation::kEqual ? excess == 0 : excess <= 0;
    };
    bool admitted = false;
    failure_of([&] {
      const int64_t rows = entry_.rows.evaluate(shape);
      admitted =
          rows > rows_above_ && rows <= bucket_.max_rows.value_or(rows) && std::ranges::all_of(entry_.checks, holds);
    });
    return admitted;
  }

  // Moves all the symbols together, since checks may tie them, and then each alone.
  SymbolValues furthest(const auto& step) const {
    SymbolValues shape = bucket_.typical;
    const auto push = [&](std::span<const SymbolInfo> symbols) {
      for (SymbolValues next = shape;; shape = next) {
        for (const SymbolInfo& symbol : symbols) next.at(symbol.name) = step(symbol, next.at(symbol.name));
        if (next == shape || !is_admitted(next)) return;
      }
    };
    push(entry_.symbols);
    for (const SymbolInfo& symbol : entry_.symbols) push({&symbol, 1});
    return shape;
  }

  const EntryPoint& entry_;
  const Bucket& bucket_;
  int64_t rows_above_;
};

void check_entry_point(const Target& target, const EntryPoint& entry) {
  int64_t rows_above = -1;
  for (const Bucket& bucket : entry.buckets) {
    for (const Launch& launch : bucket.launches) LaunchVerifier(target, bucket, launch).run();
    check_flow_of_data(entry, bucket);
    for (const SymbolValues& shape : ShapeRange(entry, bucket, rows_above).samples()) {
      ArenaSimulation(bucket, shape, plan_arena(bucket, shape)).run();
    }
    rows_above = bucket.max_rows.value_or(rows_above);
  }
}

}  // namespace

std::optional<std::string> find_hazard(const Plan& plan) {
  if (std::optional<std::string> flaw = find_flaw(plan)) return flaw;
  return failure_of([&] {
    for (const EntryPoint& entry : plan.entry_points) check_entry_point(target_named(plan.target), entry);
  });
}

std::optional<std::string> find_hazard(const Bucket& bucket, const SymbolValues& symbols, const ArenaLayout& layout) {
  return failure_of([&] { ArenaSimulation(bucket, symbols, layout).run(); });
}

}  // namespace braze
