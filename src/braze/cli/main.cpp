#include <cstdio>
#include <new>

#include "braze/cli/commands.h"
#include "braze/support/error.h"

namespace braze::cli {
namespace {

struct Dispatcher {
  int operator()(const Exit& exit) const { return exit.status; }

  int operator()(const auto& command) const {
    execute(command);
    if (std::fflush(stdout) != 0)
      fail("can't write to standard output. Check where it leads, and the free space there.");
    return 0;
  }
};

int report(const char* message) {
  std::fflush(stdout);
  std::fprintf(stderr, "braze: error: %s\n", message);
  return 1;
}

}  // namespace
}  // namespace braze::cli

int main(int count, char** arguments) {
  using namespace braze::cli;
  try {
    return std::visit(Dispatcher(), parse_command_line(count, arguments));
  } catch (const std::bad_alloc&) {
    return report("out of memory. Free some, or use a smaller model or shape.");
  } catch (const std::exception& error) {
    return report(error.what());
  }
}
