// A Profile, for people and for programs. docs/internals/diagnostics.md lists the fields.
#pragma once

#include <string>
#include <string_view>

#include "braze/profiler/profile.h"

namespace braze {

std::string profile_as_text(const Profile& profile);
std::string profile_as_json(const Profile& profile);
// In Chrome's trace event format, which Perfetto opens.
std::string profile_as_trace(const Profile& profile);
// One page that needs no other file.
std::string profile_as_html(const Profile& profile);

// "12.5 us", "4.316 ms"
std::string format_time(double microseconds);
// "CUPTI's records of 62 replays of a CUDA graph"
std::string describe_method(const Profile& profile);
// A name is any bytes. Those that aren't UTF-8, or that a terminal takes for an 8-bit control, become "\xff".
std::string as_unicode(std::string_view name);

}  // namespace braze
