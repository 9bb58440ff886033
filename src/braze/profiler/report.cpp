#include "braze/profiler/report.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>

namespace braze {
namespace {

// The length of the character that `text` starts with, or 0 if it is malformed or an 8-bit control.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t point = lead & (0x7F >> length);
  for (const char c : text.substr(1, length - 1)) {
    if ((c & 0xC0) != 0x80) return 0;
    point = point << 6 | (c & 0x3F);
  }
  const char32_t least = length == 2 ? 0xA0 : length == 3 ? 0x800 : 0x10000;
  return point >= least && point <= 0x10FFFF && (point < 0xD800 || point > 0xDFFF) ? length : 0;
}

}  // namespace

std::string format_time(double microseconds) {
  return std::abs(microseconds) < 1000 ? fmt::format("{:.1f} us", microseconds)
                                       : fmt::format("{:.3f} ms", microseconds / 1000);
}

std::string describe_method(const Profile& profile) {
  const int64_t replays = profile.timeline.replays;
  if (profile.method == "clock") return fmt::format("the wall clock around each launch, in {} runs", replays);
  return fmt::format("{}, in {} replays of a CUDA graph",
                     profile.method == "cupti" ? "CUPTI's activity records" : "device events between launches",
                     replays);
}

std::string as_unicode(std::string_view name) {
  std::string text;
  while (!name.empty()) {
    const size_t length = character_length(name);
    text += length != 0 ? std::string(name.substr(0, length))
                        : fmt::format("\\x{:02x}", static_cast<unsigned char>(name.front()));
    name.remove_prefix(length != 0 ? length : 1);
  }
  return text;
}

}  // namespace braze
