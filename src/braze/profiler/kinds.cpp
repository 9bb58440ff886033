#include <algorithm>
#include <map>
#include <tuple>

#include "braze/profiler/profile.h"

namespace braze {
namespace {

bool is_within_word(char c) { return (c >= '0' && c <= '9') || static_cast<unsigned char>(c) >= 0x80; }

// What the names start and end with, around a '*' that splits no number and no character.
std::string shared_pattern(const std::vector<std::string_view>& names) {
  if (names.empty()) return "";
  const std::string_view first = names.front();
  if (std::ranges::count(names, first) == std::ssize(names)) return std::string(first);
  std::string_view head = first;
  for (const std::string_view name : names) {
    while (!name.starts_with(head)) head.remove_suffix(1);
  }
  while (!head.empty() && is_within_word(head.back())) head.remove_suffix(1);
  std::string_view tail = first.substr(head.size());
  for (const std::string_view name : names) {
    while (!name.substr(head.size()).ends_with(tail)) tail.remove_prefix(1);
  }
  while (!tail.empty() && is_within_word(tail.front())) tail.remove_prefix(1);
  return std::string(head) + "*" + std::string(tail);
}

}  // namespace

void group_launches(Profile& profile) {
  std::map<std::tuple<std::string, std::string, std::string, double, double, Unit>, size_t> known;
  std::vector<LaunchKind>& kinds = profile.kinds;
  for (int i = 0; i < std::ssize(profile.launches); ++i) {
    const ProfiledLaunch& launch = profile.launches[i];
    const Cost& cost = launch.cost;
    const auto [found, is_new] = known.try_emplace(
        {launch.name, launch.backend, launch.result, cost.flops, cost.bytes, cost.unit}, kinds.size());
    LaunchKind& kind = is_new ? kinds.emplace_back() : kinds[found->second];
    kind.launches.push_back(i);
    kind.cost = {kind.cost.microseconds + cost.microseconds, kind.cost.flops + cost.flops, kind.cost.bytes + cost.bytes,
                 cost.unit};
  }
  std::ranges::stable_sort(kinds, std::greater(), [](const LaunchKind& kind) { return kind.cost.microseconds; });
  // A node that many launches cover, as one that they share does, says least about where each is.
  std::map<std::string_view, int> covers;
  for (const ProfiledLaunch& launch : profile.launches) {
    for (const std::string& node : launch.nodes) ++covers[node];
  }
  const auto times_covered = [&](const std::string& node) { return covers[node]; };
  for (int k = 0; k < std::ssize(kinds); ++k) {
    std::vector<std::string_view> names;
    for (const int i : kinds[k].launches) {
      ProfiledLaunch& launch = profile.launches[i];
      launch.kind = k;
      if (!launch.nodes.empty()) names.emplace_back(*std::ranges::min_element(launch.nodes, {}, times_covered));
    }
    kinds[k].where = shared_pattern(names);
  }
}

}  // namespace braze
