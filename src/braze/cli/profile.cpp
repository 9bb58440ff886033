// `braze profile`
#include "braze/cli/bench.h"
#include "braze/cli/tensor_files.h"
#include "braze/profiler/report_files.h"

namespace braze::cli {

void execute(const ProfileCommand& command) {
  const Model model = Model::load(command.artifact, command.device);
  const ReportFiles files(command.trace_file, command.html_file,
                          guard_inputs(command.artifact, model.inputs(), command.inputs));
  const Profile profile = profile_model(model, choose_inputs(model, command), command.device, command.method);
  files.write(profile);
  fmt::print("{}", command.json ? profile_as_json(profile) + "\n" : profile_as_text(profile));
}

}  // namespace braze::cli
