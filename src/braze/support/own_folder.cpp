#include "braze/support/own_folder.h"

#include <dlfcn.h>
#include <link.h>

namespace braze {

std::filesystem::path own_folder() {
  static constexpr char kInThisImage = 0;
  Dl_info info{};
  link_map* map = nullptr;
  const bool is_library =
      dladdr1(&kInThisImage, &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) != 0 && *map->l_name != '\0';
  std::error_code ignored;
  return std::filesystem::canonical(is_library ? map->l_name : "/proc/self/exe", ignored).parent_path();
}

}  // namespace braze
