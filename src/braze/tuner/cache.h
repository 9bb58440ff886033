// What one compile leaves for the next: plain files, named by a digest of all that they depend on. Each appears whole
// or not at all, so any number of processes may share a cache, with no locks.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braze {

// Safe to use from many threads.
class Cache {
 public:
  enum class Shelf : uint8_t { kBinaries, kTimings, kChat, kCalibrations };  // braze-chat writes its own, as *.braze
  struct Entry {
    std::string key;
    int64_t bytes = 0;
  };

  // With no folder it holds nothing.
  Cache(std::string folder, int64_t max_bytes) : folder_(std::move(folder)), max_bytes_(max_bytes) {}
  // In $BRAZE_CACHE_DIR, else $XDG_CACHE_HOME/braze, else ~/.cache/braze, and of at most $BRAZE_CACHE_MAX_MB.
  static Cache from_environment();

  const std::string& folder() const { return folder_; }
  int64_t max_bytes() const { return max_bytes_; }

  // A key is 64 hexadecimal digits. An entry that is damaged counts as absent.
  static bool is_key(std::string_view text);
  std::optional<std::string> read(Shelf shelf, const std::string& key) const;
  // Never fails, since a compile can do without a cache: see write_failure.
  void write(Shelf shelf, const std::string& key, std::string_view contents);
  // Why the first write that failed did.
  std::optional<std::string> write_failure() const;

  // In the order of their keys.
  std::vector<Entry> entries(Shelf shelf) const;
  // Removes any entry that is over the limit by itself, and then those used longest ago until the rest fit.
  void trim() const;
  // The same, if anything was written.
  void trim_if_grown();
  // Leaves alone any file that isn't the cache's own.
  void clear();

  // Makes the shelf's folder, and returns it.
  std::string make_folder(Shelf shelf) const;
  // Entries hold weights and code, so only their owner may reach them. A folder with anything else in it is the user's
  // and keeps its mode.
  void make_private() const;

 private:
  std::string folder_of(Shelf shelf) const;

  std::string folder_;
  int64_t max_bytes_;
  mutable std::mutex mutex_;
  bool has_grown_ = false;
  std::optional<std::string> write_failure_;
};

}  // namespace braze
