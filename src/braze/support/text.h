// Small helpers for messages and reports.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace braze {

// A user's text with control characters escaped, so that it stays on one line and can't drive a terminal.
std::string printable(std::string_view text);

// The same in single quotes.
std::string in_quotes(std::string_view text);

// "45.2 MB"
std::string format_bytes(int64_t bytes);

template <class Range, class Format>
std::string join(const Range& items, std::string_view separator, const Format& format) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += format(item);
    first = false;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return fmt::format("{}", item); });
}

}  // namespace braze
