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

int64_t choose_context(int64_t asked, int64_t limit) {
  if (asked > limit) {
    fail(
        "--max-context is {}, but this model was made for at most {} tokens, by max_position_embeddings and the RoPE "
        "scaling in its config.json. Lower it.",
        asked, limit);
  }
  return asked > 0 ? asked : limit;
}

ImportedModel import_folder(const std::string& folder, const CompileOptions& options,
                            const std::function<void(const std::string&)>& on_file) {
  constexpr int64_t kDefaultSequences = 512;
  refuse_dims(options.dims);
  if (std::min(options.max_context, options.max_sequences) < 0 || options.max_sequences > kMaxExtent) {
    fail("--max-context and --max-sequences must be from 1 to {}.", kMaxExtent);
  }
  Checkpoint checkpoint = import_checkpoint(folder, {on_file, options.reporter});
  if (checkpoint.overflows_f16 && options.precision == "f16") {
    unsupported("a {}'s activations overflow f16. Leave out --precision, or give bf16.", checkpoint.architecture);
  }
  std::vector<Attachment> files;
  for (auto& [name, contents] : checkpoint.files) files.push_back({name, std::move(contents)});
  if (checkpoint.task != Task::kLanguageModel) {
    if (options.max_sequences != 0)
      fail("--max-sequences is for a model that generates text, and this one encodes it.");
    if (!checkpoint.files.contains("tokenizer.json")) {
      fail(
          "the model has no tokenizer.json. Make one with transformers: "
          "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER).");
    }
    const TextEncoder encoder{checkpoint.architecture, checkpoint.vocabulary,
                              choose_context(options.max_context, checkpoint.context_limit), std::move(files)};
    return {.graph = std::move(checkpoint.graph), .text_encoder = encoder};
  }
  LanguageModel model{.architecture = checkpoint.architecture,
                      .vocabulary = checkpoint.vocabulary,
                      .max_context = choose_context(options.max_context, checkpoint.context_limit),
                      .max_sequences = options.max_sequences > 0 ? options.max_sequences : kDefaultSequences,
                      .stop_ids = checkpoint.stop_ids,
                      .files = std::move(files),
                      .context_limit = checkpoint.context_limit,
                      .usual_sequences = std::max<int64_t>(options.max_sequences, 1),
                      .short_context = checkpoint.short_context,
                      .window = checkpoint.window};
  return {std::move(checkpoint.graph), std::move(model), checkpoint.start_id};
}

}  // namespace

ImportedModel import_model(const ModelSource& source, const CompileOptions& options,
                           const std::function<void(const std::string&)>& on_file) {
  options.reporter.progress("reading the model", 0, 1);
  ImportedModel model;
  if (source.program != nullptr) {
    model.graph = aten::import_program(*source.program);
  } else if (is_checkpoint(source)) {
    model = import_folder(source.path, options, on_file);
  } else if (options.max_context != 0 || options.max_sequences != 0) {
    fail("--max-context and --max-sequences are for checkpoints. Bound an ONNX model's dimensions with --dim.");
  } else {
    model.graph = import_onnx({source.path, source.onnx_bytes, on_file}, options.dims);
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
