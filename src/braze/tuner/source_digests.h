// Names a kernel's source by its text and that of every embedded header that it reaches, so that editing a header
// costs only the kernels that include it.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "braze/backends/embedded_files.h"

namespace braze {

class SourceDigests {
 public:
  explicit SourceDigests(std::span<const EmbeddedFile> headers);

  const std::string& of(const std::string& source);

 private:
  void add_includes(std::string_view text, std::string_view path, std::set<std::string>& reached) const;

  std::map<std::string, std::string_view> headers_;
  std::map<std::string, std::string> header_digests_;
  std::map<std::string, std::string> digests_;
};

}  // namespace braze
