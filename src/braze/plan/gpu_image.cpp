// The PTX follows the cubin, and is followed by its size and a mark. An ELF file's headers give its own extent, so the
// whole still loads as a cubin.
#include "braze/plan/gpu_image.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace braze {
namespace {

constexpr std::string_view kMark = "BRAZEPTX";
using Size = std::array<char, sizeof(uint64_t)>;

}  // namespace

std::string with_ptx(std::string cubin, std::string_view ptx) {
  const auto size = std::bit_cast<Size>(uint64_t{ptx.size()});
  cubin.append(ptx).append(size.data(), size.size()).append(kMark);
  return cubin;
}

std::string_view ptx_in(std::string_view image) {
  uint64_t size = 0;
  if (image.size() < sizeof size + kMark.size() || !image.ends_with(kMark)) return {};
  const size_t end = image.size() - kMark.size() - sizeof size;
  std::memcpy(&size, &image[end], sizeof size);
  return size > 0 && size <= end && image[end - 1] == '\0' ? image.substr(end - size, size) : std::string_view();
}

}  // namespace braze
