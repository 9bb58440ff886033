// `braze compare`
#include "braze/compiler/compare/compare.h"

#include "braze/cli/commands.h"
#include "braze/cli/progress_display.h"
#include "braze/cli/tensor_files.h"

namespace braze::cli {

void execute(const CompareCommand& command) {
  const ModelSource source{.path = command.model};
  const Model model = Model::load(command.artifact, command.device);
  require_comparable(source, model);
  const Comparison result = [&] {
    ProgressDisplay display;
    return compare(source, model, read_inputs(model.inputs(), command.inputs), {command.tolerance, display.reporter()});
  }();
  fmt::print("{}", command.json ? result.to_json() + "\n" : result.to_text());
  if (result.fault) fail("{}", result.summary());
}

}  // namespace braze::cli
