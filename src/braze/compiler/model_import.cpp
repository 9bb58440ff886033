#include "braze/compiler/model_import.h"

#include <algorithm>
#include <filesystem>

#include "braze/frontends/aten/import.h"
#include "braze/frontends/checkpoint/import.h"
#include "braze/frontends/onnx/import.h"
#include "braze/support/text.h"

namespace braze {
namespace {

bool is_checkpoint(const ModelSource& source) {
  std::error_code ignored;
  if (std::filesystem::is_directory(source.path, ignored)) return true;
  std::string extension = std::filesystem::path(source.path).extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char c) { return std::tolower(c); });
  if (extension == ".safetensors" || extension == ".json") {
    fail("{} is one file of a checkpoint. Give the folder that holds it.", in_quotes(source.path));
  }
  return false;
}

void refuse_dims(const std::map<std::string, Bounds>& dims) {
  if (!dims.empty()) fail("--dim is for ONNX models. For a checkpoint, use --max-context and --max-sequences.");
}

ImportedModel import_language_model(const std::string& folder, const CompileOptions& options, const Settings& settings,
                                    const std::function<void(const std::string&)>& on_file) {
  refuse_dims(options.dims);
  if (options.max_context < 0 || options.max_sequences < 0) {
    fail("--max-context and --max-sequences must be positive.");
  }
  for (const SymbolValues& shape : options.opt_shapes) {
    for (const auto& [name, value] : shape) {
      if (name == "tokens" || name == "batch") continue;
      fail("--opt-shape can't have {}={} here. A checkpoint takes tokens, for prefill, and batch, for decode.",
           printable(name), value);
    }
  }
  const int64_t sequences = std::max<int64_t>(options.max_sequences, 1);
  Checkpoint checkpoint =
      import_checkpoint(folder, {options.max_context, sequences, settings.precision.dtype, on_file, options.reporter});
  LanguageModel model{checkpoint.architecture, checkpoint.vocabulary, checkpoint.max_context, sequences,
                      checkpoint.stop_ids};
  for (auto& [name, contents] : checkpoint.files) model.files.push_back({name, std::move(contents)});
  return {std::move(checkpoint.module), std::move(model)};
}

}  // namespace

ImportedModel import_model(const ModelSource& source, const CompileOptions& options, const Settings& settings,
                           const std::function<void(const std::string&)>& on_file) {
  options.reporter.progress("reading the model", 0, 1);
  ImportedModel model;
  if (source.program != nullptr) {
    model.module.graph = aten::import_program(*source.program);
  } else if (is_checkpoint(source)) {
    model = import_language_model(source.path, options, settings, on_file);
  } else if (options.max_context != 0 || options.max_sequences != 0) {
    fail("--max-context and --max-sequences are for checkpoints. Bound an ONNX model's dimensions with --dim.");
  } else {
    model.module.graph = import_onnx({source.path, source.onnx_bytes, on_file}, options.dims);
  }
  options.reporter.progress("reading the model", 1, 1);
  return model;
}

std::vector<std::string> check(const ModelSource& source, const std::map<std::string, Bounds>& dims) {
  if (!is_checkpoint(source)) return check_onnx({source.path, source.onnx_bytes}, dims);
  refuse_dims(dims);
  return check_checkpoint(source.path);
}

}  // namespace braze
