// The skeletons and helpers that generated kernels include, built into the compiler as text.
#pragma once

#include <span>
#include <string>

namespace braze {

struct EmbeddedFile {
  const char* name;  // as it is included
  const char* text;
};

std::span<const EmbeddedFile> embedded_files();

// For a compiler that reads its headers from disk.
void write_embedded_files(const std::string& folder);

}  // namespace braze
