// A generated GPU kernel's image: its cubin, and for most targets its PTX, which lets a later GPU run it.
#pragma once

#include <string>
#include <string_view>

namespace braze {

// `ptx` ends in a zero byte, as NVRTC gives it and the driver takes it.
std::string with_ptx(std::string cubin, std::string_view ptx);

// With its zero byte. Empty if the image has none, as in the first release's artifacts.
std::string_view ptx_in(std::string_view image);

}  // namespace braze
