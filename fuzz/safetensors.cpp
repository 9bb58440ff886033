// Each input is read as it is, and again with its header's length set to reach its first line's end.
#include "braze/frontends/checkpoint/safetensors.h"

#include <cstring>

#include "braze/support/checksum.h"
#include "braze/support/error.h"
#include "braze/support/file.h"
#include "harness.h"

namespace braze::fuzz {
namespace {

void read(std::span<const std::byte> file) {
  may_refuse([&] {
    for (const auto& [name, tensor] : checkpoint::parse_safetensors(file, "the input")) {
      crc32c(tensor.bytes);  // ASan sees any byte that is outside the file
      if (tensor.dtype)
        BRAZE_ASSERT(element_count(tensor.extents) * size_of(*tensor.dtype) == std::ssize(tensor.bytes));
    }
  });
}

}  // namespace

void parse(std::string_view input) {
  read(bytes_of(input));
  const size_t newline = input.find('\n', sizeof(uint64_t));
  if (newline == std::string_view::npos) return;
  const uint64_t length = newline + 1 - sizeof(uint64_t);
  std::string mended(input);
  std::memcpy(mended.data(), &length, sizeof length);
  if (mended != input) read(bytes_of(mended));
}

std::string mutate(std::string input, uint32_t seed) { return with_a_number_changed(std::move(input), seed); }

}  // namespace braze::fuzz
