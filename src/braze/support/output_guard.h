// Decides what a command may write: nothing over one of its inputs, over another of its outputs, or over a file of
// another kind. Links are followed. Tell it of each file as soon as the path is known, so that a refusal costs no work.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace braze {

enum class FileKind : uint8_t { kArtifact, kArray, kTimings, kTrace, kPage, kDump };

constexpr std::string_view kArtifactMagic = "\211BRAZE\r\n";
constexpr std::string_view kArrayMagic = "\223NUMPY";
constexpr std::string_view kDumpHeading = "// Written by `braze compile --dump`.\n";

// Calls may come in any order, from one thread at a time.
class OutputGuard {
 public:
  // `what` is the file's role in messages: "the model".
  void reads(const std::string& path, std::string_view what);
  // Also fails if the file can't be written.
  void writes(const std::string& path, FileKind kind);
  // For a file whose folders will be made if they are missing.
  void writes_making_folders(const std::string& path, FileKind kind);

 private:
  using Identity = std::pair<uint64_t, uint64_t>;  // device and inode
  static std::optional<Identity> identity_of(const std::string& path);

  std::map<Identity, std::string> inputs_;         // and the role of each
  std::map<Identity, std::string> replaced_;       // and the output's path
  std::map<std::string, FileKind> output_places_;  // with links resolved
};

}  // namespace braze
