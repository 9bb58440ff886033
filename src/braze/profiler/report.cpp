#include "braze/profiler/report.h"

#include <fmt/core.h>

#include <boost/locale/utf.hpp>
#include <cmath>

namespace braze {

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
    const char* end = name.begin();
    const auto point = boost::locale::utf::utf_traits<char>::decode(end, name.end());
    if (boost::locale::utf::is_valid_codepoint(point) && (point < 0x80 || point >= 0xA0)) {
      text.append(name.begin(), end);
      name = {end, name.end()};
    } else {
      text += fmt::format("\\x{:02x}", static_cast<unsigned char>(name.front()));
      name.remove_prefix(1);
    }
  }
  return text;
}

}  // namespace braze
