// `braze profile`
#include "braze/cli/commands.h"
#include "braze/support/error.h"

namespace braze::cli {

void execute(const ProfileCommand& command) { unsupported("this build can't profile {} yet.", command.artifact); }

}  // namespace braze::cli
