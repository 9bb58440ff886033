// A shared library opened at run time, so that Braze starts on machines that lack it.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace braze {

class SharedLibrary {
 public:
  // The first of `names` that loads. If none does, `failure` is the message, with the loader's reason for the first.
  static SharedLibrary open(const std::vector<std::string>& names, fmt::format_string<std::string&> failure);
  // A library held in memory, such as a kernel from an artifact.
  static SharedLibrary from_bytes(std::span<const std::byte> image);

  // Fails if the library lacks `name`.
  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }
  bool has(const char* name) const;
  std::string path() const;

 private:
  explicit SharedLibrary(std::shared_ptr<void> handle) : handle_(std::move(handle)) {}
  void* address_of(const char* name) const;
  std::shared_ptr<void> handle_;
};

// The CUDA toolkits to look in: $CUDA_HOME, $CUDA_PATH, the one Braze was built with, /usr/local/cuda.
std::vector<std::string> cuda_toolkit_folders();

// Where to look for a CUDA toolkit library such as "libnvrtc.so.13": the loader's own path, then those toolkits.
std::vector<std::string> cuda_library_names(const std::string& file_name);

}  // namespace braze
