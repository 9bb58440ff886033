// `braze profile`
#include "braze/cli/bench.h"
#include "braze/profiler/report.h"
#include "braze/support/error.h"
#include "braze/support/file.h"

namespace braze::cli {

void execute(const ProfileCommand& command) {
  for (const std::string& output : {command.trace_file, command.html_file})
    refuse_to_overwrite(output, command.artifact, "the artifact");
  const Model model = Model::load(command.artifact, command.device);
  const Profile profile = profile_model(model, choose_inputs(model, command), command.device, command.method);
  if (!command.trace_file.empty()) write_file(command.trace_file, profile_as_trace(profile));
  if (!command.html_file.empty()) write_file(command.html_file, profile_as_html(profile));
  fmt::print("{}", command.json ? profile_as_json(profile) + "\n" : profile_as_text(profile));
}

}  // namespace braze::cli
