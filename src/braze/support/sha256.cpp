#include "braze/support/sha256.h"

#include <sha2.h>

#include <array>

#include "braze/support/text.h"

namespace braze {

std::string sha256(std::string_view bytes) {
  std::array<char, SHA256_DIGEST_STRING_LENGTH> digits{};
  return SHA256Data(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), digits.data());
}

std::string sha256_of_parts(std::initializer_list<std::string_view> parts) {
  return sha256(join(parts, "", [](std::string_view part) { return fmt::format("{}:{}", part.size(), part); }));
}

}  // namespace braze
