// Prints a skeleton's config as C++.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "braze/backends/codegen/kernels/config.h"
#include "braze/support/text.h"

namespace braze {

template <class T>
std::string initializer_of(const T& value) {
  if constexpr (std::is_integral_v<T>) {
    return fmt::format("{}", value);
  } else {
    return visit_fields(value, [](std::string_view type, std::string_view names, const auto&... fields) {
      const auto designated = [&](const std::string& field) {
        const std::string_view name = names.substr(0, names.find(", "));
        names.remove_prefix(std::min(names.size(), name.size() + 2));
        return fmt::format(".{} = {}", name, field);
      };
      return fmt::format("{}{{{}}}", type, join(std::vector<std::string>{initializer_of(fields)...}, ", ", designated));
    });
  }
}

// Any skeleton's config.
struct ConfigText {
  template <class Config>
  ConfigText(const Config& config) : skeleton(Config::kSkeleton), initializer(initializer_of(config)) {}

  SkeletonInfo skeleton;
  std::string initializer;  // "ScanConfig{.warps = 4}"
};

}  // namespace braze
