#include "braze/support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <system_error>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/limits.h"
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

std::string sibling_name(const std::string& path) {
  std::random_device random;
  return (fs::path(path).parent_path() / fmt::format(".braze-{:08x}{:08x}.tmp", random(), random())).string();
}

void check_size(const std::string& path, std::string_view what, int64_t bytes, int64_t limit) {
  if (bytes <= limit) return;
  fail("{} {} has {}, and the limit is {}. Check the path.", what, in_quotes(path), format_bytes(bytes),
       format_bytes(limit));
}

std::string descriptor_path(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path, std::string_view what) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail("can't open {} {}: {}. Check the path.", what, in_quotes(path), last_error());
  struct stat status {};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  const auto size = regular ? static_cast<size_t>(status.st_size) : 0;
  const bool is_mapped = size > 0 && size <= limits::kFileBytes;
  void* address = is_mapped ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : nullptr;
  const std::string cause = last_error();
  close(descriptor);
  if (!regular) {
    fail("{} {} is {}. Give the path of a file.", what, in_quotes(path),
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  check_size(path, what, status.st_size, limits::kFileBytes);
  if (address == MAP_FAILED) fail("can't map {} {}: {}", what, in_quotes(path), cause);
  return std::shared_ptr<const MappedFile>(new MappedFile({static_cast<const std::byte*>(address), size}));
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  if (part.empty()) return;
  const auto before = static_cast<size_t>((part.data() - bytes_.data()) % sysconf(_SC_PAGESIZE));
  madvise(const_cast<std::byte*>(part.data() - before), part.size() + before, MADV_DONTNEED);
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  // Renaming over a device or a pipe would replace it rather than write to it.
  struct stat status {};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail("can't write {}: it is {}. Give the path of a file.", in_quotes(path_),
         S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  // A nameless file leaves nothing behind if the process is killed. Not every file system has them.
  const fs::path folder = fs::path(path_).parent_path();
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = ::open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  }
  if (descriptor_ >= 0) return;
  temporary_ = sibling_name(path_);
  descriptor_ = ::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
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

void AtomicFile::commit() {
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

void refuse_to_overwrite(const std::string& output, const std::string& input, std::string_view what) {
  if (std::error_code absent; fs::equivalent(output, input, absent)) {
    fail("the output {} is {} itself. Give another path.", in_quotes(output), what);
  }
}

std::string read_file(const std::string& path, std::string_view what) {
  const auto file = MappedFile::open(path, what);
  check_size(path, what, std::ssize(file->text()), limits::kTextBytes);
  return std::string(file->text());
}

void write_file(const std::string& path, std::string_view contents) {
  AtomicFile file(path);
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
  path_ = fs::absolute(fs::path(root.empty() ? "/tmp" : root) / "braze-XXXXXX").string();
  if (mkdtemp(path_.data()) == nullptr) {
    fail("can't make the temporary folder {}: {}. Set TMPDIR to a writable folder.", in_quotes(path_), last_error());
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace braze
