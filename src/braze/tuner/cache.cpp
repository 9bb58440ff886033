// An entry is a line with the checksum of its key and contents, and then the contents. Its modification time says when
// it was last used.
#include "braze/tuner/cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <utility>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/file.h"
#include "braze/support/sha256.h"
#include "braze/support/text.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

constexpr size_t kKeyDigits = 64;
constexpr std::array kShelves{Cache::Shelf::kBinaries, Cache::Shelf::kTimings};

std::string folder_from_environment() {
  if (std::string folder = environment_variable("BRAZE_CACHE_DIR"); !folder.empty()) return folder;
  if (const std::string base = environment_variable("XDG_CACHE_HOME"); base.starts_with('/')) return base + "/braze";
  const std::string home = environment_variable("HOME");
  return home.empty() ? "" : home + "/.cache/braze";
}

int64_t max_bytes_from_environment() {
  constexpr int64_t kMegabyte = 1'000'000;
  constexpr int64_t kDefaultMegabytes = 2000;
  const std::string text = environment_variable("BRAZE_CACHE_MAX_MB");
  if (text.empty()) return kDefaultMegabytes * kMegabyte;
  uint32_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("BRAZE_CACHE_MAX_MB is {}. Give a whole number of megabytes, or unset it.", in_quotes(text));
  }
  return megabytes * kMegabyte;
}

std::string checksum_line(std::string_view key, std::string_view contents) {
  return sha256_of_parts({key, contents}) + '\n';
}

struct File {
  fs::path path;
  int64_t bytes = 0;
  fs::file_time_type last_used;
};

// The entries, and what a writer that was killed may have left. Other processes remove files meanwhile.
void list_files(const std::string& folder, std::vector<File>& files) {
  std::error_code error;
  for (fs::directory_iterator item(folder, error); !error && item != fs::directory_iterator(); item.increment(error)) {
    const std::string name = item->path().filename();
    if (!Cache::is_key(name) && !(name.starts_with(".braze-") && name.ends_with(".tmp"))) continue;
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(item->file_size(gone));
    if (!gone) files.push_back({item->path(), bytes, item->last_write_time(gone)});
  }
}

}  // namespace

Cache Cache::from_environment() { return {folder_from_environment(), max_bytes_from_environment()}; }

bool Cache::is_key(std::string_view text) {
  return text.size() == kKeyDigits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string Cache::folder_of(Shelf shelf) const {
  return folder_.empty() ? "" : folder_ + (shelf == Shelf::kBinaries ? "/binaries" : "/timings");
}

std::optional<std::string> Cache::read(Shelf shelf, const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string path = folder_of(shelf) + "/" + key;
  try {
    const std::string whole = read_file(path, "the cache entry");
    std::string contents = whole.substr(std::min(whole.size(), kKeyDigits + 1));
    if (!whole.starts_with(checksum_line(key, contents))) return std::nullopt;
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return contents;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void Cache::write(Shelf shelf, const std::string& key, std::string_view contents) {
  BRAZE_ASSERT(is_key(key));
  try {
    if (folder_.empty()) fail("there is no home folder");
    std::error_code error;
    fs::create_directories(folder_of(shelf), error);
    if (error) fail("can't make {}: {}", in_quotes(folder_of(shelf)), error.message());
    write_file(folder_of(shelf) + "/" + key, checksum_line(key, contents).append(contents));
    const std::lock_guard lock(mutex_);
    has_grown_ = true;
  } catch (const Error& error) {
    std::string_view why = error.what();
    if (why.ends_with('.')) why.remove_suffix(1);
    const std::lock_guard lock(mutex_);
    if (!write_failure_) write_failure_ = why;
  }
}

std::optional<std::string> Cache::write_failure() const {
  const std::lock_guard lock(mutex_);
  return write_failure_;
}

std::vector<Cache::Entry> Cache::entries(Shelf shelf) const {
  std::vector<File> files;
  list_files(folder_of(shelf), files);
  std::vector<Entry> found;
  for (const File& file : files) {
    if (std::string name = file.path.filename(); is_key(name)) found.push_back({std::move(name), file.bytes});
  }
  std::ranges::sort(found, {}, &Entry::key);
  return found;
}

void Cache::trim() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_grown_, false)) return;
  std::vector<File> files;
  for (const Shelf shelf : kShelves) list_files(folder_of(shelf), files);
  std::ranges::sort(files, std::greater(), &File::last_used);
  int64_t total = 0;
  for (const File& file : files) {
    total += file.bytes;
    if (std::error_code ignored; total > max_bytes_) fs::remove(file.path, ignored);
  }
}

void Cache::clear() {
  std::vector<File> files;
  for (const Shelf shelf : kShelves) list_files(folder_of(shelf), files);
  for (const File& file : files) {
    std::error_code error;
    fs::remove(file.path, error);
    if (error) fail("can't remove {}: {}. Check who owns the cache.", in_quotes(file.path.string()), error.message());
  }
}

}  // namespace braze
