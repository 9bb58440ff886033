// SHA-256, which names things by their content.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace braze {

// As 64 hexadecimal digits.
std::string sha256(std::string_view bytes);

// The same of a list. Where one part ends and the next begins counts too.
std::string sha256_of_parts(std::initializer_list<std::string_view> parts);

}  // namespace braze
