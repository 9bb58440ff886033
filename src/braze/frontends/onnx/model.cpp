#include "braze/frontends/onnx/model.h"

#include <algorithm>
#include <filesystem>

#include "braze/frontends/onnx/wire.h"
#include "braze/support/error.h"
#include "braze/support/limits.h"
#include "braze/support/text.h"

namespace braze::onnx {
namespace {

namespace fs = std::filesystem;

// ONNX has no magic number, but a model starts with its ir_version, whose tag is this byte.
bool starts_as_model(std::string_view bytes) { return bytes.starts_with('\x08'); }

[[noreturn]] void fail_as_foreign(std::string_view bytes, std::string_view what) {
  const auto looks_like = [&]() -> std::string_view {
    if (bytes.starts_with("PK\x03\x04")) return ": it is a zip archive, such as a PyTorch checkpoint";
    if (bytes.starts_with('<')) return ": it looks like a web page, saved in place of a download";
    if (bytes.size() > 8 && bytes.substr(7).starts_with(std::string_view("\0{", 2)))
      return ": it is a safetensors file";
    return "";
  };
  fail("{} is not an ONNX model{}. Give a binary .onnx file, as torch.onnx.export writes.", what, looks_like());
}

[[noreturn]] void fail_as_damaged(std::string_view what, std::string_view symptom) {
  fail("{} is truncated or damaged: {}. Download or export it again.", what, symptom);
}

}  // namespace

void check_node_count(int64_t count) {
  if (count <= limits::kNodes) return;
  throw TooLarge(fmt::format("it has over {} nodes, with its functions inlined. Split the model.", limits::kNodes));
}

Model::Model(const OnnxSource& source) : path_(source.path), on_data_file_(source.on_data_file) {
  if (!path_.empty()) file_ = MappedFile::open(path_, "the model");
  const std::string_view bytes = file_ ? file_->text() : source.bytes;
  const std::string what = file_ ? "the model " + in_quotes(path_) : "the model";
  if (bytes.empty()) fail("{} is empty. Download or export it again.", what);
  refuse_lfs_pointer(bytes, what);

  try {
    parse(bytes);
  } catch (const Error& symptom) {
    if (!starts_as_model(bytes)) fail_as_foreign(bytes, what);
    fail_as_damaged(what, symptom.what());
  }
  if (file_) file_->release(file_->bytes());

  // A message that is cut between two fields still parses. The opsets are written after the graph.
  if (!message_->has_graph() && !starts_as_model(bytes)) fail_as_foreign(bytes, what);
  if (!message_->has_graph()) fail_as_damaged(what, "it has no graph");
  if (message_->opset_import().empty()) fail_as_damaged(what, "it names no opset");
}

void Model::parse(std::string_view bytes) {
  for (const std::string_view graph_bytes : merge_except(bytes, proto::ModelProto::kGraphFieldNumber, *message_)) {
    proto::GraphProto& graph = *message_->mutable_graph();
    check_node_count(graph.node_size() + count_fields(graph_bytes, proto::GraphProto::kNodeFieldNumber));
    for (const std::string_view tensor_bytes :
         merge_except(graph_bytes, proto::GraphProto::kInitializerFieldNumber, graph)) {
      proto::TensorProto& tensor = *graph.add_initializer();
      const auto raw_data = merge_except(tensor_bytes, proto::TensorProto::kRawDataFieldNumber, tensor);
      if (!raw_data.empty()) raw_data_[&tensor] = raw_data.back();
    }
  }
}

std::optional<StoredBytes> Model::raw_data(const proto::TensorProto& tensor) const {
  if (tensor.has_raw_data()) return share(tensor.raw_data());
  const auto found = raw_data_.find(&tensor);
  if (found == raw_data_.end()) return std::nullopt;
  return StoredBytes{found->second, file_};
}

StoredBytes Model::external_file(const std::string& location) {
  if (path_.empty()) {
    fail("its data is in the file {}, but the model came from memory and has no folder. Give the model's path.",
         in_quotes(location));
  }
  if (!stays_inside(location)) {
    fail("its data is at {}, outside the model's folder. Save the model again with its data beside it.",
         in_quotes(location));
  }
  std::shared_ptr<const MappedFile>& file = external_files_[location];
  if (!file) {
    const fs::path path = fs::path(path_).parent_path() / location;
    if (std::error_code ignored; fs::status(path, ignored).type() == fs::file_type::not_found) {
      fail("its data file {} is missing. Copy or download it into the model's folder.", in_quotes(path.string()));
    }
    if (on_data_file_) on_data_file_(path.string());
    file = MappedFile::open(path.string(), "its data file");
    refuse_lfs_pointer(file->text(), "its data file " + in_quotes(path.string()));
  }
  return {file->text(), file};
}

}  // namespace braze::onnx
