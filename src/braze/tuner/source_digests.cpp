#include "braze/tuner/source_digests.h"

#include <filesystem>

#include "braze/support/sha256.h"

namespace braze {

SourceDigests::SourceDigests(std::span<const EmbeddedFile> headers) {
  for (const EmbeddedFile& header : headers) headers_.emplace(header.name, header.text);
}

const std::string& SourceDigests::of(const std::string& source) {
  std::string& digest = digests_[source];
  if (!digest.empty()) return digest;
  std::set<std::string> reached;
  add_includes(source, "", reached);
  std::string includes;
  for (const std::string& name : reached) {
    std::string& header = header_digests_[name];
    if (header.empty()) header = sha256_of_parts({name, headers_.at(name)});
    includes += header;
  }
  return digest = sha256_of_parts({source, includes});
}

// It errs towards too many: an include counts even in a comment, or under a false #if.
void SourceDigests::add_includes(std::string_view text, std::string_view path, std::set<std::string>& reached) const {
  constexpr std::string_view kDirective = "include";
  for (size_t at = text.find(kDirective); at != std::string_view::npos; at = text.find(kDirective, at + 1)) {
    const size_t open = text.find_first_not_of(" \t", at + kDirective.size());
    if (open == std::string_view::npos || (text[open] != '"' && text[open] != '<')) continue;
    const std::string name(text.substr(open + 1, text.find_first_of("\">", open + 1) - open - 1));
    const std::string beside = (std::filesystem::path(path).parent_path() / name).lexically_normal();
    for (const std::string& meant : {name, beside}) {
      const auto header = headers_.find(meant);
      if (header != headers_.end() && reached.insert(meant).second) add_includes(header->second, meant, reached);
    }
  }
}

}  // namespace braze
