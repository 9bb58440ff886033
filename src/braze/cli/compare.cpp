// `braze compare`
#include "braze/cli/commands.h"
#include "braze/cli/helper.h"
#include "braze/cli/tensor_files.h"
#include "braze/compiler/compare/checkpoint.h"
#include "braze/compiler/progress_display.h"

namespace braze::cli {
namespace {

void show(const auto& result, bool as_json) {
  fmt::print("{}", as_json ? result.to_json() + "\n" : result.to_text());
  if (result.fault) fail("{}", result.summary());
}

}  // namespace

void execute(const CompareCommand& command) {
  const Model model = Model::load(command.artifact, command.device);
  const ModelSource source{.path = model_path(command.model)};
  require_comparable(source, model);
  ProgressDisplay display;
  const CompareOptions options{command.tolerance, display.reporter()};
  if (model.is_language_model()) {
    if (!command.inputs.empty()) fail("--input is for ONNX models. Give a language model --ids, or nothing.");
    const CheckpointComparison result = compare_checkpoint(source.path, model, command.text, command.device, options);
    display.erase_live_line();
    return show(result, command.json);
  }
  if (!command.text.empty()) fail("--ids is for language models. Give this one --input.");
  const Comparison result = compare(source, model, read_inputs(model.inputs(), command.inputs), options);
  display.erase_live_line();
  show(result, command.json);
}

}  // namespace braze::cli
