// Each input is read as it is, and again with its header's length set to reach its first line's end.
#include "braze/support/npy.h"

#include <cstring>

#include "harness.h"

namespace braze::fuzz {
namespace {

void read(std::string_view file) {
  may_refuse([&] { read_npy(as_file(file)).cast(DType::kF64); });
}

}  // namespace

void parse(std::string_view input) {
  constexpr size_t kVersionAt = 6;
  constexpr size_t kLengthAt = 8;
  read(input);
  const size_t newline = input.find('\n', kLengthAt + 4);
  if (newline == std::string_view::npos) return;
  const size_t width = input[kVersionAt] == 1 ? 2 : 4;
  const size_t length = newline + 1 - kLengthAt - width;
  std::string mended(input);
  std::memcpy(&mended[kLengthAt], &length, width);
  if (mended != input) read(mended);
}

std::string mutate(std::string input, uint32_t seed) { return with_a_number_changed(std::move(input), seed); }

}  // namespace braze::fuzz
