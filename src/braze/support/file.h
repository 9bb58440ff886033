// Files: read so that another program's change to one is an error and no crash, and replaced atomically.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace braze {

class ChildProcess;

// A regular file, open for reading. It stays readable if it loses its name.
class ReadableFile {
 public:
  using Stamp = std::array<int64_t, 5>;

  // `what` is the file's role in messages: "the model", "the artifact".
  ReadableFile(std::string path, std::string_view what);
  ReadableFile(const ReadableFile&) = delete;
  ReadableFile& operator=(const ReadableFile&) = delete;
  ~ReadableFile();

  // As it was when it was opened.
  int64_t size() const { return size_; }
  // Which file it is, and its size and time of writing now.
  Stamp stamp() const;
  // Fails if the file has become too short. Safe to call from several threads.
  void read_at(int64_t offset, std::span<std::byte> bytes) const;
  std::string text_at(int64_t offset, int64_t bytes) const;
  [[noreturn]] void fail_as_changed() const;

 private:
  friend class MappedFile;
  std::string path_;
  std::string what_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

// A whole file, for a parser to find its way in, at once. What is needed later is taken with `copy`, since a mapping
// shows whatever is written to the file, and faults past its end. It holds no descriptor: a model may have a file for
// each tensor.
class MappedFile {
 public:
  static std::shared_ptr<const MappedFile> open(const std::string& path, std::string_view what);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

  // Reads `part` from the file itself. Fails if that has changed since it was opened.
  void copy(std::span<const std::byte> part, std::byte* to) const;
  // Drops the pages of `part` from this process's resident set. They are read again if touched.
  void release(std::span<const std::byte> part) const;

 private:
  explicit MappedFile(const ReadableFile& file);
  std::string path_;
  std::string what_;
  ReadableFile::Stamp stamp_;
  std::span<const std::byte> bytes_;
};

// A file that appears at `path` whole, on commit, or not at all. Until then an older file there stays as it is.
// The new one has the older one's permissions. Whether it may replace that one is for an OutputGuard to say.
class AtomicFile {
 public:
  // `mode` is that of a file that replaces none, before the umask.
  explicit AtomicFile(std::string path, unsigned mode = 0666);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Safe to call from several threads.
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  // Where to read it before the commit.
  std::string draft_path() const;
  void commit();

 private:
  std::string path_;
  std::string temporary_;  // empty while the file has no name
  std::unique_ptr<ChildProcess> cleaner_;
  int descriptor_ = -1;
};

std::string read_file(const std::string& path, std::string_view what);
void write_file(const std::string& path, std::string_view contents, unsigned mode = 0666);
// For files that needn't survive a crash: makes the folders above it, and doesn't wait for the disk.
void write_scratch_file(const std::string& path, std::string_view contents);

// A private folder under $TMPDIR, removed with all it holds, even if this process is killed.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
  std::unique_ptr<ChildProcess> cleaner_;
};

inline std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace braze
