#include "braze/support/output_guard.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "braze/support/error.h"
#include "braze/support/file.h"
#include "braze/support/text.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

struct Signature {
  std::string_view name;
  std::string_view mark;
  int64_t slack = 0;  // how far into the file the mark may start
};

// In the order of FileKind.
constexpr std::array<Signature, 6> kSignatures{{{"a Braze artifact", kArtifactMagic},
                                                {"an .npy array", kArrayMagic},
                                                {"a file of Braze's timings", R"("braze-timings")", 256},
                                                {"a trace of Braze's", R"({"traceEvents":[{")"},
                                                {"a profile page of Braze's", "<title>Braze profile</title>", 1024},
                                                {"a dump of Braze's", kDumpHeading}}};

const Signature& signature_of(FileKind kind) { return kSignatures[static_cast<size_t>(kind)]; }

// An empty file is of every kind: it has nothing to lose, and mktemp makes them.
bool is_of_kind(const std::string& path, FileKind kind) {
  const auto& [name, mark, slack] = signature_of(kind);
  const ReadableFile file(path, "the existing output");
  const std::string start = file.text_at(0, std::min(file.size(), slack + std::ssize(mark)));
  return start.empty() || start.find(mark) != std::string::npos;
}

[[noreturn]] void refuse_input(const std::string& output, std::string_view what) {
  fail("the output {} is {} itself. Give another path.", in_quotes(output), what);
}

}  // namespace

std::optional<OutputGuard::Identity> OutputGuard::identity_of(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return Identity(status.st_dev, status.st_ino);
}

void OutputGuard::reads(const std::string& path, std::string_view what) {
  const std::optional<Identity> identity = identity_of(path);
  if (!identity) return;
  if (const auto output = replaced_.find(*identity); output != replaced_.end()) refuse_input(output->second, what);
  inputs_.emplace(*identity, what);
}

void OutputGuard::writes(const std::string& path, FileKind kind) {
  const AtomicFile trial(path);
  writes_making_folders(path, kind);
}

void OutputGuard::writes_making_folders(const std::string& path, FileKind kind) {
  std::error_code error;
  const std::string place = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail("can't write {}: {}. Give another path.", in_quotes(path), error.message());
  if (const auto [other, is_new] = output_places_.emplace(place, kind); !is_new) {
    fail("{} would get two outputs: {} and {}. Give each its own path.", in_quotes(path),
         signature_of(other->second).name, signature_of(kind).name);
  }
  if (!fs::exists(path, error)) return;
  const std::optional<Identity> identity = identity_of(path);
  if (!identity) fail("can't write {}: it is not a regular file. Give the path of one.", in_quotes(path));
  if (const auto input = inputs_.find(*identity); input != inputs_.end()) refuse_input(path, input->second);
  if (identity == identity_of("/proc/self/fd/1")) refuse_input(path, "standard output");
  if (!is_of_kind(path, kind)) {
    fail("the output {} exists, and is not {}. Give another path, or remove it first.", in_quotes(path),
         signature_of(kind).name);
  }
  replaced_.emplace(*identity, path);
}

}  // namespace braze
