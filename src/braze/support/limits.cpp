#include "braze/support/limits.h"

#include <algorithm>

#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze::limits {

void check_rank(size_t rank) {
  if (rank > kRank) unsupported("a tensor has {} axes, and the limit is {}. Merge some of them.", rank, kRank);
}

void check_extents(std::span<const int64_t> extents) {
  check_rank(extents.size());
  int64_t room = kElements;
  for (const int64_t extent : extents) {
    if (extent < 0) fail("a tensor has the negative extent {}", extent);
    room /= std::max<int64_t>(extent, 1);
  }
  if (room == 0) {
    unsupported("a tensor of [{}] is over the limit of 2^48 elements. Check the model's sizes.", join(extents));
  }
}

void check_json_nesting(std::string_view text) {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++at;
    } else if (c == '[' || c == '{') {
      if (++depth > kNesting) fail("its JSON nests more than {} deep", kNesting);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

}  // namespace braze::limits
