#include "braze/support/shared_library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// The loader knows a library by its path, and descriptors are reused. "/proc/self/fd/.//./7" spells one path in
// as many ways as there are counts, so no descriptor has to stay open for the library's lifetime.
std::string unique_path_of(int descriptor) {
  static std::atomic<uint64_t> count = 0;
  std::string path = "/proc/self/fd/";
  for (uint64_t bits = ++count; bits != 0; bits >>= 1) path += (bits & 1) != 0 ? "./" : "/";
  return path + std::to_string(descriptor);
}

}  // namespace

SharedLibrary SharedLibrary::open(const std::vector<std::string>& names, fmt::format_string<std::string&> failure) {
  std::string why_not;
  for (const std::string& name : names) {
    // Never closed: these libraries start threads and register exit handlers.
    if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return SharedLibrary({handle, [](void*) {}});
    const char* reason = dlerror();
    if (why_not.empty()) why_not = reason;
  }
  fail(failure, why_not);
}

SharedLibrary SharedLibrary::from_bytes(std::span<const std::byte> image) {
  const int descriptor = memfd_create("braze-kernel", MFD_CLOEXEC);
  const bool written = descriptor >= 0 && write(descriptor, image.data(), image.size()) == std::ssize(image);
  void* handle = written ? dlopen(unique_path_of(descriptor).c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  const std::string cause = handle != nullptr ? "" : written ? dlerror() : std::generic_category().message(errno);
  if (descriptor >= 0) close(descriptor);
  if (handle == nullptr) fail("can't load a compiled kernel: {}. Compile the model again on this machine.", cause);
  return SharedLibrary({handle, dlclose});
}

bool SharedLibrary::has(const char* name) const { return dlsym(handle_.get(), name) != nullptr; }

std::string SharedLibrary::path() const {
  link_map* map = nullptr;
  return dlinfo(handle_.get(), RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void* SharedLibrary::address_of(const char* name) const {
  void* address = dlsym(handle_.get(), name);
  if (address == nullptr) fail("the library {} lacks {}. Install a newer version.", in_quotes(path()), printable(name));
  return address;
}

std::vector<std::string> cuda_toolkit_folders() {
  std::vector<std::string> folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (std::string folder = environment_variable(variable); !folder.empty()) folders.push_back(std::move(folder));
  }
#ifdef BRAZE_CUDA_ROOT
  folders.emplace_back(BRAZE_CUDA_ROOT);
#endif
  folders.emplace_back("/usr/local/cuda");
  return folders;
}

std::vector<std::string> cuda_library_names(const std::string& file_name) {
  std::vector<std::string> names{file_name};
  for (const std::string& folder : cuda_toolkit_folders()) {
    for (const char* libraries : {"lib64", "lib"})
      names.push_back(fmt::format("{}/{}/{}", folder, libraries, file_name));
  }
  return names;
}

}  // namespace braze
