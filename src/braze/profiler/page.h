// The files in page/, built in as one text.
#pragma once

#include <string_view>

namespace braze {

// HTML in which kPageData stands for the profile's JSON.
std::string_view page_template();
constexpr std::string_view kPageData = "@profile.json@";

}  // namespace braze
