// What reading a model's files takes, whatever their format.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "braze/support/file.h"
#include "braze/support/tensor.h"

namespace braze {

// Whether `name`, which a model gives to one of its files, is within the model's folder. The test is on the name, not
// on where it leads: in a hub cache every file is a link to another folder.
bool stays_inside(const std::string& name);

// Fails if `contents` is what Git leaves in place of a large file that it hasn't fetched. `what` names the file.
void refuse_lfs_pointer(std::string_view contents, std::string_view what);

// Bytes, and what keeps them alive: a file, a parsed message, or neither if they are the caller's.
struct StoredBytes {
  std::string_view bytes;
  std::shared_ptr<const MappedFile> file;
  std::shared_ptr<const void> message;
};

// In place if it is in memory, and aligned. Fails if its file has changed since it was opened.
Tensor view_or_copy(const StoredBytes& stored, DType dtype, const Extents& extents);

}  // namespace braze
