// A parsed ONNX model, whose weights are still where the user left them.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>

#include "braze/frontends/model_files.h"
#include "braze/frontends/onnx/import.h"
#include "braze/support/file.h"
#include "braze_onnx.pb.h"

namespace braze::onnx {

// A model is so large or deep that importing it stops at once, where it goes on past an UnsupportedError.
class TooLarge : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws TooLarge if `count` is over the limit.
void check_node_count(int64_t count);

class Model {
 public:
  // Fails, with the likely cause, unless `source` is a whole ONNX model.
  explicit Model(const OnnxSource& source);

  const proto::ModelProto& message() const { return *message_; }

  // Bytes of message(), kept alive.
  StoredBytes share(std::string_view bytes) const { return {bytes, nullptr, message_}; }
  // What `tensor` has as raw_data. The initializers' is left in the source, and missing from message().
  std::optional<StoredBytes> raw_data(const proto::TensorProto& tensor) const;
  // The whole of an external data file.
  StoredBytes external_file(const std::string& location);

  // Braze has no 4-bit types, so such a tensor is imported with a byte for each element, and remembered here.
  void mark_widened(ConstantPtr tensor) { widened_.insert(std::move(tensor)); }
  bool is_widened(const ConstantPtr& tensor) const { return widened_.contains(tensor); }

 private:
  void parse(std::string_view bytes);

  std::string path_;  // empty for a model in memory
  decltype(OnnxSource::on_data_file) on_data_file_;
  std::shared_ptr<const MappedFile> file_;
  std::shared_ptr<proto::ModelProto> message_ = std::make_shared<proto::ModelProto>();
  std::unordered_map<const proto::TensorProto*, std::string_view> raw_data_;
  std::map<std::string, std::shared_ptr<const MappedFile>> external_files_;
  std::set<ConstantPtr> widened_;
};

}  // namespace braze::onnx
