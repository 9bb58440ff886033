// `braze cache`
#include "braze/cli/commands.h"
#include "braze/support/error.h"
#include "braze/support/text.h"
#include "braze/tuner/timings.h"

namespace braze::cli {
namespace {

void show_shelf(const Cache& cache, std::string_view name, Cache::Shelf shelf) {
  const std::vector<Cache::Entry> entries = cache.entries(shelf);
  int64_t bytes = 0;
  for (const Cache::Entry& entry : entries) bytes += entry.bytes;
  fmt::print("{:<9} {}, {}\n", name, entries.size(), format_bytes(bytes));
}

void show(const Cache& cache) {
  fmt::print("folder    {}\nlimit     {}\n", printable(cache.folder()), format_bytes(cache.max_bytes()));
  show_shelf(cache, "binaries", Cache::Shelf::kBinaries);
  show_shelf(cache, "weights", Cache::Shelf::kCalibrations);
  show_shelf(cache, "chat", Cache::Shelf::kChat);
  show_shelf(cache, "timings", Cache::Shelf::kTimings);
  for (const auto& [gpu, count] : timed_processors(cache)) {
    fmt::print("          {} on the {} ({})\n", count, printable(gpu.name), gpu.target);
  }
}

}  // namespace

void execute(const CacheCommand& command) {
  Cache cache = Cache::from_environment();
  if (cache.folder().empty()) fail("there is no cache, since there is no home folder. Set BRAZE_CACHE_DIR.");
  cache.make_private();
  switch (command.action) {
    case CacheCommand::Action::kInfo:
      return show(cache);
    case CacheCommand::Action::kClear:
      cache.clear();
      return fmt::print("cleared {}\n", printable(cache.folder()));
    case CacheCommand::Action::kExport:
      return fmt::print("exported {} timings to {}\n", export_timings(cache, command.file), printable(command.file));
    case CacheCommand::Action::kImport:
      return fmt::print("imported {} timings into {}\n", import_timings(cache, command.file),
                        printable(cache.folder()));
  }
}

}  // namespace braze::cli
