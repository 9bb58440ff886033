#include "braze/support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/limits.h"
#include "braze/support/parallel.h"
#include "braze/support/process.h"
#include "braze/support/text.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

std::string last_error() { return std::generic_category().message(errno); }

[[noreturn]] void fail_to_write(const std::string& path) {
  const char* advice = errno == ENOSPC || errno == EDQUOT ? "Free some space"
                       : errno == EFBIG                   ? "Raise `ulimit -f`, or use another file system"
                                                          : "Check that its folder exists and is writable";
  fail("can't write {}: {}. {}.", in_quotes(path), last_error(), advice);
}

std::string random_digits() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::string sibling_name(const std::string& path) {
  return (fs::path(path).parent_path() / fmt::format(".braze-{}.tmp", random_digits())).string();
}

// A process that removes `path` if this one dies first. A library can't own the signal handlers, and none would run on
// SIGKILL. It tries again because a compiler that outlives this process may still be writing there.
std::unique_ptr<ChildProcess> start_cleaner(const std::string& path) {
  constexpr const char* kScript =
      R"(trap '' HUP INT TERM; read -r _; for _ in 1 2 3; do command -p rm -rf -- "$0" && exit; done)";
  try {
    return std::make_unique<ChildProcess>(std::vector<std::string>{"/bin/sh", "-c", kScript, path},
                                          ChildProcess::Session::kOwn);
  } catch (const Error&) {
    return nullptr;  // an image with no shell can still write files
  }
}

// If the group can't be kept, its rights must not pass to another.
void copy_permissions(const std::string& path, int descriptor) {
  struct stat old {};
  if (stat(path.c_str(), &old) != 0) return;
  const bool has_group =
      fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  constexpr const char* kAcl = "system.posix_acl_access";
  std::string acl(std::max<ssize_t>(getxattr(path.c_str(), kAcl, nullptr, 0), 0), '\0');
  if (acl.empty()) {
    fremovexattr(descriptor, kAcl);
  } else if (getxattr(path.c_str(), kAcl, acl.data(), acl.size()) == std::ssize(acl)) {
    fsetxattr(descriptor, kAcl, acl.data(), acl.size(), 0);
  }
  fchmod(descriptor, old.st_mode & (has_group ? 0777 : 0707));  // fails only where files have no modes
}

void check_size(const std::string& path, std::string_view what, int64_t bytes, int64_t limit) {
  if (bytes <= limit) return;
  fail("{} {} has {}, and the limit is {}. Check the path.", what, in_quotes(path), format_bytes(bytes),
       format_bytes(limit));
}

std::string descriptor_path(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

}  // namespace

ReadableFile::ReadableFile(std::string path, std::string_view what)
    : path_(std::move(path)), what_(what), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail("can't open {} {}: {}. Check the path.", what, in_quotes(path_), last_error());
  struct stat status {};
  const bool regular = fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode);
  size_ = status.st_size;
  if (!regular || size_ > limits::kFileBytes) close(descriptor_);
  if (!regular) {
    fail("{} {} is {}. Give the path of a file.", what, in_quotes(path_),
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  check_size(path_, what, size_, limits::kFileBytes);
}

ReadableFile::~ReadableFile() { close(descriptor_); }

ReadableFile::Stamp ReadableFile::stamp() const {
  struct stat status {};
  fstat(descriptor_, &status);
  return {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size,
          status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

void ReadableFile::read_at(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("can't read {} {}: {}. Check the disk.", what_, in_quotes(path_), last_error());
    if (count == 0) fail_as_changed();
    offset += count;
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

std::string ReadableFile::text_at(int64_t offset, int64_t bytes) const {
  std::string text(static_cast<size_t>(bytes), '\0');
  read_at(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void ReadableFile::fail_as_changed() const {
  fail("{} {} has changed since it was opened. Wait until it is whole, and start again.", what_, in_quotes(path_));
}

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path, std::string_view what) {
  return std::shared_ptr<const MappedFile>(new MappedFile(ReadableFile(path, what)));
}

MappedFile::MappedFile(const ReadableFile& file)
    : path_(fs::absolute(file.path_)), what_(file.what_), stamp_(file.stamp()) {
  const auto size = static_cast<size_t>(file.size());
  void* address = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor_, 0) : nullptr;
  if (address == MAP_FAILED) fail("can't map {} {}: {}", what_, in_quotes(file.path_), last_error());
  bytes_ = {static_cast<const std::byte*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::copy(std::span<const std::byte> part, std::byte* to) const {
  const ReadableFile file(path_, what_);
  // One thread reads, and faults in the pages that it fills, at a fraction of the memory's rate.
  constexpr int64_t kPieceBytes = 8 << 20;
  constexpr int kMostReaders = 16;
  const int readers = std::min(spare_cores(), kMostReaders);
  parallel_for_blocks(std::ssize(part), kPieceBytes, readers, [&](int64_t first, int64_t end) {
    file.read_at(part.data() - bytes_.data() + first, {to + first, to + end});
  });
  if (file.stamp() != stamp_) file.fail_as_changed();
}

void MappedFile::release(std::span<const std::byte> part) const {
  if (part.empty()) return;
  const auto before = static_cast<size_t>((part.data() - bytes_.data()) % sysconf(_SC_PAGESIZE));
  madvise(const_cast<std::byte*>(part.data() - before), part.size() + before, MADV_DONTNEED);
}

AtomicFile::AtomicFile(std::string path, unsigned mode) : path_(std::move(path)) {
  // Renaming over a device or a pipe would replace it rather than write to it.
  struct stat status {};
  const bool replaces = stat(path_.c_str(), &status) == 0;
  if (replaces && !S_ISREG(status.st_mode)) {
    fail("can't write {}: it is {}. Give the path of a file.", in_quotes(path_),
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  if (replaces) mode = 0600;  // until it has the older file's
  // A nameless file leaves nothing behind if the process is killed. Not every file system has them.
  const fs::path folder = fs::path(path_).parent_path();
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = ::open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor_ >= 0) return;
  temporary_ = sibling_name(path_);
  cleaner_ = start_cleaner(temporary_);
  descriptor_ = ::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail_to_write(path_);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write_at(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write(path_);
    offset += written;
    bytes = bytes.subspan(static_cast<size_t>(written));
  }
}

std::string AtomicFile::draft_path() const { return temporary_.empty() ? descriptor_path(descriptor_) : temporary_; }

void AtomicFile::commit() {
  copy_permissions(path_, descriptor_);
  if (fsync(descriptor_) != 0) fail_to_write(path_);
  if (temporary_.empty()) {
    const std::string name = sibling_name(path_);
    if (linkat(AT_FDCWD, descriptor_path(descriptor_).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      fail_to_write(path_);
    }
    temporary_ = name;
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write(path_);
  temporary_.clear();
}

std::string read_file(const std::string& path, std::string_view what) {
  const ReadableFile file(path, what);
  check_size(path, what, file.size(), limits::kTextBytes);
  return file.text_at(0, file.size());
}

void write_file(const std::string& path, std::string_view contents, unsigned mode) {
  AtomicFile file(path, mode);
  file.write_at(0, bytes_of(contents));
  file.commit();
}

void write_scratch_file(const std::string& path, std::string_view contents) {
  std::error_code ignored;  // opening the file reports it
  fs::create_directories(fs::path(path).parent_path(), ignored);
  std::FILE* file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) fail_to_write(path);
  const bool whole = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  if (std::fclose(file) != 0 || !whole) fail_to_write(path);
}

TemporaryFolder::TemporaryFolder() {
  const std::string root = environment_variable("TMPDIR");
  path_ = fs::absolute(fs::path(root.empty() ? "/tmp" : root) / ("braze-" + random_digits())).string();
  cleaner_ = start_cleaner(path_);  // first, so that the folder is never without one
  if (mkdir(path_.c_str(), 0700) != 0) {
    fail("can't make the temporary folder {}: {}. Set TMPDIR to a writable folder.", in_quotes(path_), last_error());
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace braze
