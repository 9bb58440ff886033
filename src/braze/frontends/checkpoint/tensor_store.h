// The tensors of a checkpoint, in one safetensors file or in shards.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "braze/frontends/checkpoint/folder.h"
#include "braze/frontends/checkpoint/safetensors.h"
#include "braze/graph/constant.h"

namespace braze::checkpoint {

inline constexpr DType kFloats[] = {DType::kF32, DType::kF16, DType::kBF16};

class TensorStore {
 public:
  // Maps the files, and reads only their headers. `chosen` may name the file or the index to read.
  TensorStore(const Folder& folder, const Json& chosen);
  TensorStore(const Folder& folder, const std::string& file) { add_file(folder, file); }

  bool has(const std::string& name) const { return entries_.contains(name); }
  // Those that start so.
  std::vector<std::string> names_from(const std::string& prefix) const;
  // Fails if there is none.
  const StoredTensor& peek(const std::string& name) const;
  // A view of the mapped file. Fails unless the tensor has this shape, and one of these types.
  ConstantPtr take(const std::string& name, std::span<const DType> dtypes, const Extents& extents);
  // The names of those that were never taken.
  std::vector<std::string> left_over() const;

 private:
  struct Entry {
    StoredTensor tensor;
    std::shared_ptr<const MappedFile> file;
    bool is_taken = false;
  };

  void add_file(const Folder& folder, const std::string& name);
  void add_shards(const Folder& folder, const std::string& index);

  std::map<std::string, Entry> entries_;
};

}  // namespace braze::checkpoint
