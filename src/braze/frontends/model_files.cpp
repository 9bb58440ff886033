#include "braze/frontends/model_files.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

namespace braze {

bool stays_inside(const std::string& name) {
  const std::filesystem::path path(name);
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

void refuse_lfs_pointer(std::string_view contents, std::string_view what) {
  if (!contents.starts_with("version https://git-lfs")) return;
  fail("{} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its folder, or download the file.", what);
}

Tensor view_or_copy(const StoredBytes& stored, DType dtype, const Extents& extents) {
  const std::span<const std::byte> bytes = bytes_of(stored.bytes);
  if (bytes.empty()) return {dtype, extents};
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<uintptr_t>(size_of(dtype)) == 0;
  if (is_aligned && !stored.file) return {dtype, extents, bytes.data(), stored.message};
  Tensor copy(dtype, extents);
  if (stored.file) {
    stored.file->copy(bytes, copy.mutable_data());
  } else {
    std::memcpy(copy.mutable_data(), bytes.data(), bytes.size());
  }
  return copy;
}

}  // namespace braze
