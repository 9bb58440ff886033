#include <cstdio>
#include <new>

#include "braze/cli/commands.h"
#include "braze/support/error.h"

namespace braze::cli {
namespace {

int report(const char* message) {
  std::fflush(stdout);
  std::fprintf(stderr, "braze: error: %s\n", message);
  return 1;
}

}  // namespace

void flush_output() {
  if (std::fflush(stdout) != 0) fail("can't write to standard output. Check where it leads, and the free space there.");
}

}  // namespace braze::cli

int main(int count, char** arguments) {
  using namespace braze::cli;
  try {
    return run_command_line(count, arguments);
  } catch (const std::bad_alloc&) {
    return report("out of memory. Free some, or use a smaller model or shape.");
  } catch (const std::exception& error) {
    return report(error.what());
  }
}
