// An entry is a line with the checksum of its key and contents, and then the contents. Its modification time says when
// it was last used.
#include "braze/tuner/cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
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
constexpr std::array kShelves{Cache::Shelf::kBinaries, Cache::Shelf::kTimings, Cache::Shelf::kChat,
                              Cache::Shelf::kCalibrations};
constexpr std::array<std::string_view, 4> kShelfNames{"binaries", "timings", "chat", "calibrations"};
constexpr fs::perms kOthers = fs::perms::group_all | fs::perms::others_all;

std::string folder_from_environment() {
  if (std::string folder = environment_variable("BRAZE_CACHE_DIR"); !folder.empty()) return folder;
  if (const std::string base = environment_variable("XDG_CACHE_HOME"); base.starts_with('/')) return base + "/braze";
  const std::string home = environment_variable("HOME");
  return home.empty() ? "" : home + "/.cache/braze";
}

int64_t max_bytes_from_environment() {
  constexpr int64_t kMegabyte = 1'000'000;
  constexpr int64_t kDefaultMegabytes = 20'000;  // holds a model of 7 billion weights in f16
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

// braze-chat's names, and no others: a folder called chat may hold artifacts of the user's own.
bool is_chat_entry(std::string_view name) {
  std::string form(name.substr(0, name.rfind('.')));
  std::ranges::replace_if(
      form, [](unsigned char c) { return std::isxdigit(c) != 0; }, '0');
  return name.ends_with(".braze") && form == fmt::format("{0:024}-{0:024}", 0);
}

bool is_entry(Cache::Shelf shelf, std::string_view name) {
  return shelf == Cache::Shelf::kChat ? is_chat_entry(name) : Cache::is_key(name);
}

// Of a writer that was killed.
bool is_leftover(std::string_view name) { return name.starts_with(".braze-") && name.ends_with(".tmp"); }

bool holds_only(const std::string& folder, const auto& is_own) {
  std::error_code error;
  for (fs::directory_iterator item(folder, error); !error && item != fs::directory_iterator(); item.increment(error)) {
    if (!is_own(item->path().filename().string())) return false;
  }
  return !error;
}

// Whether it is this user's, and others have rights to it. A sticky folder, such as /tmp, is meant for all.
bool is_exposed(const fs::path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && status.st_uid == geteuid() && (status.st_mode & S_ISVTX) == 0 &&
         (status.st_mode & (S_IRWXG | S_IRWXO)) != 0;
}

void hide(const fs::path& path) {
  if (std::error_code ignored; is_exposed(path)) fs::permissions(path, kOthers, fs::perm_options::remove, ignored);
}

// The entries and leftovers. Other processes remove files meanwhile.
void list_files(const std::string& folder, Cache::Shelf shelf, std::vector<File>& files) {
  std::error_code error;
  for (fs::directory_iterator item(folder, error); !error && item != fs::directory_iterator(); item.increment(error)) {
    const std::string name = item->path().filename();
    if (!is_entry(shelf, name) && !is_leftover(name)) continue;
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
  return folder_.empty() ? "" : fmt::format("{}/{}", folder_, kShelfNames[static_cast<size_t>(shelf)]);
}

std::string Cache::make_folder(Shelf shelf) const {
  if (folder_.empty()) fail("there is no home folder");
  std::string folder = folder_of(shelf);
  std::error_code error;
  if (fs::is_directory(folder, error)) return folder;
  fs::create_directories(folder_, error);
  if (!error && mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) error.assign(errno, std::generic_category());
  if (error) fail("can't make {}: {}", in_quotes(folder), error.message());
  make_private();
  return folder;
}

void Cache::make_private() const {
  bool has_only_shelves =
      holds_only(folder_, [](const std::string& name) { return std::ranges::count(kShelfNames, name) > 0; });
  bool has_shelf = false;
  for (const Shelf shelf : kShelves) {
    const std::string folder = folder_of(shelf);
    if (std::error_code absent; !fs::is_directory(folder, absent)) continue;
    has_shelf = true;
    if (!is_exposed(folder) && !is_exposed(folder_)) continue;
    if (holds_only(folder, [&](const std::string& name) { return is_entry(shelf, name) || is_leftover(name); })) {
      hide(folder);
    } else {
      has_only_shelves = false;
    }
    std::vector<File> files;
    list_files(folder, shelf, files);
    for (const File& file : files) hide(file.path);
  }
  if (has_shelf && has_only_shelves) hide(folder_);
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
    write_file(make_folder(shelf) + "/" + key, checksum_line(key, contents).append(contents), 0600);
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
  list_files(folder_of(shelf), shelf, files);
  std::vector<Entry> found;
  for (const File& file : files) {
    if (std::string name = file.path.filename(); is_entry(shelf, name)) found.push_back({std::move(name), file.bytes});
  }
  std::ranges::sort(found, {}, &Entry::key);
  return found;
}

void Cache::trim_if_grown() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(has_grown_, false)) trim();
}

void Cache::trim() const {
  std::vector<File> files;
  for (const Shelf shelf : kShelves) list_files(folder_of(shelf), shelf, files);
  std::ranges::sort(files, std::greater(), &File::last_used);
  int64_t total = 0;
  for (const File& file : files) {
    if (file.bytes <= max_bytes_) total += file.bytes;
    if (std::error_code ignored; std::max(total, file.bytes) > max_bytes_) fs::remove(file.path, ignored);
  }
}

void Cache::clear() {
  std::vector<File> files;
  for (const Shelf shelf : kShelves) list_files(folder_of(shelf), shelf, files);
  for (const File& file : files) {
    std::error_code error;
    fs::remove(file.path, error);
    if (error) fail("can't remove {}: {}. Check who owns the cache.", in_quotes(file.path.string()), error.message());
  }
}

}  // namespace braze
