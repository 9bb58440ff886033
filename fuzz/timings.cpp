// Imports into an empty cache of its own. What was accepted must be readable from there.
#include "braze/tuner/timings.h"

#include "braze/support/error.h"
#include "braze/support/file.h"
#include "harness.h"

namespace braze::fuzz {

void parse(std::string_view input) {
  static const TemporaryFolder folder;
  Cache cache(folder.path(), int64_t{1} << 30);
  may_refuse([&] {
    if (import_timings(cache, as_file(input)) == 0) return;
    BRAZE_ASSERT(!timed_processors(cache).empty());
    cache.clear();
  });
}

std::string mutate(std::string input, uint32_t seed) { return with_a_number_changed(std::move(input), seed); }

}  // namespace braze::fuzz
