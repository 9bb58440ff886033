// `braze run`
#include <filesystem>

#include "braze/cli/commands.h"
#include "braze/cli/tensor_files.h"
#include "braze/runtime/model.h"
#include "braze/support/npy.h"
#include "braze/support/text.h"

namespace braze::cli {

void execute(const RunCommand& command) {
  const Model model = Model::load(command.artifact, command.device);
  if (model.is_language_model()) {
    fail("{} is a language model, which takes token ids. Use `braze generate`, or `logits` in Python.",
         in_quotes(command.artifact));
  }
  const std::filesystem::path folder = command.output_folder;
  const std::vector<std::string> names = output_file_names(model.outputs());
  OutputGuard guard = guard_inputs(command.artifact, model.inputs(), command.inputs);
  for (const std::string& name : names) guard.writes_making_folders(folder / name, FileKind::kArray);
  const std::vector<Tensor> outputs = model.make_context()->run(read_inputs(model.inputs(), command.inputs));

  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    fail("can't make the folder {}: {}. Give --output-dir another path.", in_quotes(command.output_folder),
         error.message());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string path = (folder / names[i]).string();
    write_npy(path, outputs[i]);
    fmt::print("{}: {}[{}] -> {}{}\n", printable(model.outputs()[i].name), name_of(outputs[i].dtype()),
               join(outputs[i].extents()), printable(path), outputs[i].dtype() == DType::kBF16 ? " (as f32)" : "");
  }
}

}  // namespace braze::cli
