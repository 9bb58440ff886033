#include "braze/support/free_memory.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <string_view>

namespace braze {
namespace {

// The number after the word `label`, or with no label the one that the file starts with.
std::optional<int64_t> number_in(const std::string& path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// The names in one version of control groups.
struct Hierarchy {
  std::string_view controller;
  const char* mount;
  const char* limit;
  const char* usage;
  std::string_view reclaimable;
};
constexpr Hierarchy kVersion1{":memory:", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes",
                              "total_inactive_file"};
constexpr Hierarchy kVersion2{"::", "/sys/fs/cgroup", "/memory.max", "/memory.current", "inactive_file"};

// The least that `group` and those above it have left.
int64_t headroom(const std::string& root, const Hierarchy& hierarchy, std::string group) {
  int64_t least = INT64_MAX;
  while (true) {
    const std::string folder = root + hierarchy.mount + group;
    if (const std::optional<int64_t> limit = number_in(folder + hierarchy.limit)) {
      const int64_t used = number_in(folder + hierarchy.usage).value_or(0) -
                           number_in(folder + "/memory.stat", hierarchy.reclaimable).value_or(0);
      least = std::min(least, *limit - std::clamp<int64_t>(used, 0, *limit));
    }
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return least;
    group.resize(slash);
  }
}

}  // namespace

int64_t free_memory_bytes(const std::string& root) {
  const std::optional<int64_t> kibibytes = number_in(root + "/proc/meminfo", "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : INT64_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    for (const Hierarchy& hierarchy : {kVersion1, kVersion2}) {
      const size_t at = line.find(hierarchy.controller);
      if (at == std::string::npos) continue;
      bytes = std::min(bytes, headroom(root, hierarchy, line.substr(at + hierarchy.controller.size())));
    }
  }
  return bytes;
}

}  // namespace braze
