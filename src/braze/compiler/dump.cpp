#include "braze/compiler/dump.h"

#include <filesystem>

#include "braze/support/file.h"

namespace braze {

namespace fs = std::filesystem;

Dump::Dump(std::string folder, OutputGuard& guard) : folder_(std::move(folder)), guard_(guard) {
  if (folder_.empty()) return;
  // The kernels' names are known only after tuning, so any source that is named as they are is looked at now.
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ + "/kernels", absent)) {
    const fs::path& path = entry.path();
    const std::string stem = path.stem();
    const size_t last = stem.find_last_not_of("0123456789");
    const bool is_numbered = last != std::string::npos && last + 1 < stem.size() && stem[last] == '_';
    if (is_numbered && (path.extension() == ".cu" || path.extension() == ".cpp")) {
      OutputGuard().writes_making_folders(path, FileKind::kDump);
    }
  }
}

void Dump::kernel(const std::string& name, const KernelSource& source) {
  const char* extension = source.toolchain == ToolchainKind::kHost ? "cpp" : "cu";
  if (!folder_.empty()) write(fmt::format("kernels/{}.{}", name, extension), source.text);
}

void Dump::write(const std::string& name, const std::string& text) {
  const std::string path = folder_ + "/" + name;
  guard_.writes_making_folders(path, FileKind::kDump);
  write_scratch_file(path, std::string(kDumpHeading) + text);
}

}  // namespace braze
