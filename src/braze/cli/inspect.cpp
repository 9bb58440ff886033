// `braze inspect`
#include "braze/plan/inspect.h"

#include "braze/cli/commands.h"
#include "braze/plan/artifact.h"

namespace braze::cli {

void execute(const InspectCommand& command) {
  const auto artifact = Artifact::open(command.artifact);
  fmt::print("{}", command.json ? inspect_as_json(artifact->plan()) + "\n" : inspect_as_text(artifact->plan()));
}

}  // namespace braze::cli
