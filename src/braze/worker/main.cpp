// braze-worker: builds or measures the candidates that a compiler sends it, until that compiler is gone.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "braze/tuner/nvrtc_process.h"
#include "braze/worker/measurer.h"

int main(int count, char** arguments) {
  using namespace braze;
  if (struct stat input{}; fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode)) {
    std::fputs("braze-worker measures kernels for `braze compile`, which starts it. It isn't for running by hand.\n",
               stderr);
    return 2;
  }
  // A kernel that hangs must not outlive the compiler, Ctrl-C is no candidate's fault, and a crash is routine.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGINT, SIG_IGN);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);

  const bool builds = count > 1 && std::string_view(arguments[1]) == kBuildingArgument;
  (builds ? serve_builds : worker::serve)(Channel::to_parent());
}
