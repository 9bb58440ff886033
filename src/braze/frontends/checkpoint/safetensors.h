// The safetensors format: the length of a JSON header, the header, and the tensors' bytes.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "braze/support/tensor.h"

namespace braze::checkpoint {

struct StoredTensor {
  std::string type_name;       // as the file spells it: "BF16"
  std::optional<DType> dtype;  // none for a type that Braze doesn't read. F8_E4M3's codes are u8
  Extents extents;
  std::span<const std::byte> bytes;  // of any alignment. With a dtype, exactly as many as the extents need
};

// The tensors in `file`, by name. It may hold any bytes: whatever is wrong is an Error that names `source`.
std::map<std::string, StoredTensor> parse_safetensors(std::span<const std::byte> file, const std::string& source);

}  // namespace braze::checkpoint
