// Prints a skeleton's config as C++.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "braze/backends/codegen/kernels/config.h"

namespace braze {

// `names` are separated by commas.
std::string designated_initializer(std::string_view type, std::string_view names,
                                   const std::vector<std::string>& values);

template <class T>
std::string initializer_of(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else {
    return visit_fields(value, [](std::string_view type, std::string_view names, const auto&... fields) {
      return designated_initializer(type, names, {initializer_of(fields)...});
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
