#include "braze/frontends/checkpoint/tensor_store.h"

#include <algorithm>

#include "braze/frontends/model_files.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

[[noreturn]] void explain_missing_weights(const Folder& folder) {
  const std::string lack = fmt::format("the checkpoint {} has no {} or {}", folder.describe(), kSingleFile, kIndexFile);
  if (const auto others = folder.names_ending_in(".safetensors"); !others.empty()) {
    fail("{}, though it has {}. Download the index, or if that file is the whole model, rename it.", lack,
         in_quotes(others.front()));
  }
  for (const char* suffix : {".bin", ".pth", ".pt", ".ckpt"}) {
    for (const std::string& name : folder.names_ending_in(suffix)) {
      if (name == "training_args.bin") continue;
      unsupported(
          "{}, but only pickled weights ({}), which can run code when they are loaded. If you trust them, convert them "
          "to safetensors in Python: transformers.AutoModelForCausalLM.from_pretrained(FOLDER, dtype=\"auto\")"
          ".save_pretrained(FOLDER)",
          lack, in_quotes(name));
    }
  }
  fail("{}. Download its weights.", lack);
}

}  // namespace

TensorStore::TensorStore(const Folder& folder, const Json& chosen) {
  // In transformers' order.
  if (const std::string name = chosen.text(""); name.ends_with(".safetensors")) {
    add_file(folder, name);
  } else if (name.ends_with(".safetensors.index.json")) {
    add_shards(folder, name);
  } else if (chosen) {
    chosen.reject("the name of a safetensors file or index");
  } else if (folder.has(kSingleFile)) {
    add_file(folder, kSingleFile);
  } else if (folder.has(kIndexFile)) {
    add_shards(folder, kIndexFile);
  } else {
    explain_missing_weights(folder);
  }
}

void TensorStore::add_file(const Folder& folder, const std::string& name) {
  const auto file = folder.open(name);
  for (auto& [tensor_name, tensor] : parse_safetensors(file->bytes(), in_quotes(name))) {
    if (!entries_.try_emplace(tensor_name, Entry{std::move(tensor), file}).second) {
      fail("the tensor {} is in {} and in another shard too. The shards are of different saves: download them again.",
           in_quotes(tensor_name), in_quotes(name));
    }
  }
}

void TensorStore::add_shards(const Folder& folder, const std::string& index) {
  const Json weight_map = folder.json(index)["weight_map"];
  if (weight_map.is_blank()) weight_map.reject("the shard of each tensor");
  std::map<std::string, std::vector<std::string>> shards;
  for (const std::string& name : weight_map.keys()) shards[weight_map[name].text()].push_back(name);
  for (const auto& [shard, names] : shards) {
    add_file(folder, shard);
    for (const std::string& name : names) {
      if (has(name)) continue;
      fail("{} puts the tensor {} in {}, which doesn't hold it. They are of different saves: download them again.",
           printable(index), in_quotes(name), in_quotes(shard));
    }
  }
}

std::vector<std::string> TensorStore::names_from(const std::string& prefix) const {
  std::vector<std::string> names;
  for (auto entry = entries_.lower_bound(prefix); entry != entries_.end() && entry->first.starts_with(prefix);
       ++entry) {
    names.push_back(entry->first);
  }
  return names;
}

const StoredTensor& TensorStore::peek(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    fail("the checkpoint has no tensor {}, which its config.json calls for. Check that they are of one model.",
         in_quotes(name));
  }
  return found->second.tensor;
}

ConstantPtr TensorStore::take(const std::string& name, std::span<const DType> dtypes, const Extents& extents) {
  const StoredTensor& tensor = peek(name);
  if (!tensor.dtype || std::ranges::count(dtypes, *tensor.dtype) == 0) {
    unsupported("the tensor {} has the type {}, which is not supported there. It must be {}.", in_quotes(name),
                printable(tensor.type_name), join(dtypes, " or ", [](DType dtype) { return name_of(dtype); }));
  }
  if (tensor.extents != extents) {
    fail("the tensor {} has the shape [{}], but config.json calls for [{}]. Check that they are of one model.",
         in_quotes(name), join(tensor.extents), join(extents));
  }
  Entry& entry = entries_.at(name);
  entry.is_taken = true;
  const StoredBytes stored{{reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()}, entry.file};
  const auto produce = [stored, dtype = *tensor.dtype, extents] { return view_or_copy(stored, dtype, extents); };
  return Constant::deferred(*tensor.dtype, extents, produce, name);
}

std::vector<std::string> TensorStore::left_over() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) {
    if (!entry.is_taken) names.push_back(name);
  }
  return names;
}

}  // namespace braze::checkpoint
