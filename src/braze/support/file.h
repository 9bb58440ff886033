// Files: mapped for reading, replaced atomically for writing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace braze {

// A whole file, read-only. Pages are read when first touched.
class MappedFile {
 public:
  // `what` is the file's role in messages: "the model", "the artifact".
  static std::shared_ptr<const MappedFile> open(const std::string& path, std::string_view what);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

  // Drops the pages of `part` from this process's resident set. They are read again if touched.
  void release(std::span<const std::byte> part) const;

 private:
  explicit MappedFile(std::span<const std::byte> bytes) : bytes_(bytes) {}
  std::span<const std::byte> bytes_;
};

// A file that appears at `path` whole, on commit, or not at all. Until then an older file there stays as it is.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // Safe to call from several threads.
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void commit();

 private:
  std::string path_;
  std::string temporary_;  // empty while the file has no name
  int descriptor_ = -1;
};

// Fails if writing `output` would destroy `input`, which is `what`: "the model".
void refuse_to_overwrite(const std::string& output, const std::string& input, std::string_view what);

std::string read_file(const std::string& path, std::string_view what);
void write_file(const std::string& path, std::string_view contents);
// For files that needn't survive a crash: makes the folders above it, and doesn't wait for the disk.
void write_scratch_file(const std::string& path, std::string_view contents);

// A private folder under $TMPDIR, removed with all it holds.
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
};

inline std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

}  // namespace braze
