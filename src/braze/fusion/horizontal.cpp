// Horizontal fusion. The launches stay in one list, in which each comes after all that it depends on. A small launch
// may move along the list and join another, but never past or into one that it conflicts with. So the members of a
// launch are independent, and the list remains a running order: no series of merges can close a cycle.
//
// One sweep moves launches earlier, as far as they can go, so that parallel chains pair up link by link. A second, over
// the reversed list, moves them later.
#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "braze/fusion/fusion.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// A member's schedule isn't tuned. Work within these limits takes less than a launch does, so it can't lose more by a
// plain schedule than it gains.
constexpr int64_t kMaxBytes = 1 << 20;
constexpr int64_t kMaxFlops = 1 << 23;
constexpr int64_t kMaxRowWidth = 4096;  // a row has at most one block

// A launch that moves keeps its results, or its operands, alive for longer. This is what a sweep may add at any point.
constexpr int64_t kMaxHeldBytes = 16 << 20;
// How many launches it may pass, which keeps a sweep linear.
constexpr int kReach = 256;

enum Direction : uint8_t { kEarlier, kLater };

// The regions of one launch.
struct Bundle {
  std::vector<int> regions;
  bool is_small = false;
  std::array<std::string, 2> obstacles;  // what stopped it, in each direction
};

std::optional<std::string> why_not_small(const Region& region, const SymbolValues& typical) {
  if (region.multiplies_matrices()) return "matmuls and attention have their own launches";
  if (region.is<Scatter>()) return "a scatter has its own launches";
  if (region.is<Route>()) return "routing has its own launches";
  if (region.is<DeltaRule>()) return "the delta rule has its own launch";
  if (const int64_t bytes = region.bytes().evaluate(typical); bytes > kMaxBytes) {
    return fmt::format("it moves {}, which is worth a launch", format_bytes(bytes));
  }
  if (const int64_t flops = region.flops().evaluate(typical); flops > kMaxFlops) {
    return fmt::format("it takes {} operations, which are worth a launch", flops);
  }
  if (region.is<Reduce>() && region.domain[1].evaluate(typical) > kMaxRowWidth) {
    return fmt::format("its rows of {} are too wide for one block", region.domain[1].evaluate(typical));
  }
  return std::nullopt;
}

// "182 x copy", "reduce_sum | gather | tanh"
std::string name_of_members(const std::vector<BoundRegion>& members) {
  constexpr size_t kMaxParts = 4;
  std::vector<std::string_view> names;
  std::unordered_map<std::string_view, int> counts;
  for (const BoundRegion& member : members) {
    if (counts[member.region.name]++ == 0) names.emplace_back(member.region.name);
  }
  const auto counted = [&](std::string_view name) {
    return counts[name] > 1 ? fmt::format("{} x {}", counts[name], name) : std::string(name);
  };
  return join(std::span(names).first(std::min(names.size(), kMaxParts)), " | ", counted) +
         (names.size() > kMaxParts ? " | ..." : "");
}

class HorizontalFuser {
 public:
  HorizontalFuser(const Graph& graph, const FusedGraph& fused, const SymbolValues& typical)
      : graph_(graph), fused_(fused), typical_(typical) {}

  FusedGraph run() const {
    FusedGraph result{.storages = fused_.storages};
    std::vector<Bundle> bundles;
    for (int id = 0; id < std::ssize(fused_.regions); ++id) {
      const std::optional<std::string> why = why_not_small(fused_.regions[id].region, typical_);
      if (why) result.refusals.push_back(fmt::format("{}: {}", describe(id), *why));
      bundles.push_back({{id}, !why});
    }
    for (const Direction direction : {kEarlier, kLater}) {
      bundles = sweep(std::move(bundles), direction);
      std::ranges::reverse(bundles);
    }
    const bool could_be_fewer = std::ranges::count_if(bundles, &Bundle::is_small) > 1;
    for (Bundle& bundle : bundles) {
      if (bundle.is_small && could_be_fewer) {
        result.refusals.push_back(fmt::format("{}: {}, and {}", describe(bundle.regions.front()),
                                              bundle.obstacles[kEarlier], bundle.obstacles[kLater]));
      }
      std::ranges::sort(bundle.regions);
      result.regions.push_back(bundle.regions.size() == 1 ? fused_.regions[bundle.regions[0]] : fused_region(bundle));
    }
    return result;
  }

 private:
  // The last place in the list where a tensor is read, and where it is written.
  struct Touches {
    int read = -1;
    int write = -1;
  };

  std::string describe(int id) const {
    const Region& region = fused_.regions[id].region;
    return fmt::format("{} of {}", region.name, graph_.describe(origins_of_result(region)));
  }

  void for_each_access(const Bundle& bundle, const auto& visitor) const {
    for (const int id : bundle.regions) {
      const auto& [region, storages] = fused_.regions[id];
      for (size_t i = 0; i < storages.size(); ++i) visitor(storages[i], region.buffers[i].is_written);
    }
  }

  // Of the arena, for each launch that the bundle passes.
  int64_t bytes_held(const Bundle& bundle, Direction direction) const {
    std::set<int> counted;
    int64_t bytes = 0;
    for_each_access(bundle, [&](int id, bool is_written) {
      const Storage& storage = fused_.storages[id];
      const bool is_in_arena = storage.input < 0 && storage.output < 0 && !storage.weight;
      if (!is_in_arena || is_written != (direction == kEarlier) || !counted.insert(id).second) return;
      bytes += product(storage.type.shape).evaluate(typical_) * size_of(storage.type.dtype);
    });
    return bytes;
  }

  // Moves bundles towards the front of the list, which is reversed for kLater.
  std::vector<Bundle> sweep(std::vector<Bundle> bundles, Direction direction) const {
    std::vector<Bundle> placed;
    std::vector<int64_t> held;  // at each place, by what has moved there or past it
    std::vector<Touches> touches(fused_.storages.size());
    for (Bundle& bundle : bundles) {
      const auto end = static_cast<int>(placed.size());
      int place = end;
      if (bundle.is_small) {
        int conflict = -1;
        for_each_access(bundle, [&](int id, bool is_written) {
          conflict = std::max({conflict, touches[id].write, is_written ? touches[id].read : -1});
        });
        const int64_t bytes = bytes_held(bundle, direction);
        int next = end - 1;
        for (; next > conflict && end - next <= kReach && held[next] + bytes <= kMaxHeldBytes; --next) {
          if (placed[next].is_small) place = next;
        }
        for (int passed = place; passed < end; ++passed) held[passed] += bytes;
        if (place == end) bundle.obstacles[direction] = obstacle(placed, next, conflict, direction);
      }
      for_each_access(bundle, [&](int id, bool is_written) {
        int& last = is_written ? touches[id].write : touches[id].read;
        last = std::max(last, place);
      });
      if (place < end) {
        std::ranges::copy(bundle.regions, std::back_inserter(placed[place].regions));
      } else {
        placed.push_back(std::move(bundle));
        held.push_back(0);
      }
    }
    return placed;
  }

  // Why a bundle couldn't reach `place`.
  std::string obstacle(const std::vector<Bundle>& placed, int place, int conflict, Direction direction) const {
    const std::string_view side = direction == kEarlier ? "before" : "after";
    if (place < 0) return fmt::format("nothing small comes {} it", side);
    if (std::ssize(placed) - place > kReach) return fmt::format("nothing small comes shortly {} it", side);
    const std::string other = "the launch of " + describe(placed[place].regions.front());
    if (place != conflict) return fmt::format("to move {} {} would hold too much memory", side, other);
    return direction == kEarlier ? "it depends on " + other : other + " depends on it";
  }

  BoundRegion fused_region(const Bundle& bundle) const {
    BoundRegion whole;
    HorizontalFusion fusion;
    std::unordered_map<int, int> buffer_ids;  // by storage
    for (const int id : bundle.regions) {
      auto& [member, buffers] = fusion.members.emplace_back(fused_.regions[id]);
      for (size_t i = 0; i < buffers.size(); ++i) {
        const auto [entry, is_new] = buffer_ids.try_emplace(buffers[i], static_cast<int>(whole.storages.size()));
        if (is_new) {
          whole.storages.push_back(buffers[i]);
          whole.region.buffers.push_back(member.buffers[i]);
        }
        buffers[i] = entry->second;
      }
      std::ranges::copy(member.fault_sites, std::back_inserter(whole.region.fault_sites));
    }
    whole.region.name = name_of_members(fusion.members);
    whole.region.kind = std::move(fusion);
    return whole;
  }

  const Graph& graph_;
  const FusedGraph& fused_;
  const SymbolValues& typical_;
};

}  // namespace

FusedGraph fuse_horizontally(const Graph& graph, const FusedGraph& fused, const SymbolValues& typical) {
  return HorizontalFuser(graph, fused, typical).run();
}

}  // namespace braze
