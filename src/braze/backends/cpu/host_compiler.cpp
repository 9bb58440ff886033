// The host's C++ compiler, for CPU kernels.
#include <array>

#include "braze/backends/embedded_files.h"
#include "braze/backends/toolchain.h"
#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/file.h"
#include "braze/support/process.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// No -march: an artifact runs on any processor of its kind, and OpenBLAS picks its own kernels there.
constexpr std::array kFlags{"-std=c++20",
                            "-O3",
                            "-fwrapv",
                            "-fno-math-errno",
                            "-fno-trapping-math",
                            "-ffp-contract=off",
                            "-fno-strict-aliasing",
                            "-fno-exceptions",
                            "-fPIC",
                            "-shared",
                            "-s",
                            "-w",
                            "-nodefaultlibs"};

class HostCompiler final : public Toolchain {
 public:
  explicit HostCompiler(std::string path) : path_(std::move(path)) { write_embedded_files(headers_.path()); }

  std::string description() const override { return fmt::format("{} ({})", first_line_of("--version"), path_); }

  std::string fingerprint(const Target& /*target*/) const override {
    return fmt::format("{} for {} {}", first_line_of("--version"), first_line_of("-dumpmachine"), join(kFlags, " "));
  }

  std::string build(const std::string& source, const Target& /*target*/) const override {
    const TemporaryFolder folder;
    write_scratch_file(folder / "kernel.cpp", source);
    std::vector<std::string> command{path_, "-I", headers_.path(), folder / "kernel.cpp", "-o", folder / "kernel.so"};
    command.insert(command.end(), kFlags.begin(), kFlags.end());
    command.insert(command.end(), {"-lm", "-lc", "-lgcc"});
    const ProcessResult result = run_process(command, folder.path());
    if (!result.succeeded) {
      fail("{} can't build a CPU kernel. Set BRAZE_CXX to a working C++20 compiler. It said:\n{}", in_quotes(path_),
           result.output);
    }
    return read_file(folder / "kernel.so", "the kernel");
  }

 private:
  std::string first_line_of(const char* option) const {
    const std::string output = run_process({path_, option}).output;
    return output.substr(0, output.find('\n'));
  }

  std::string path_;
  TemporaryFolder headers_;
};

}  // namespace

std::unique_ptr<Toolchain> find_host_compiler() {
  if (const std::string chosen = environment_variable("BRAZE_CXX"); !chosen.empty()) {
    const std::optional<std::string> path = find_program(chosen);
    if (!path) fail("BRAZE_CXX names {}, which is not a program. Correct it or unset it.", in_quotes(chosen));
    return std::make_unique<HostCompiler>(*path);
  }
  for (const char* name : {"c++", "g++", "clang++"}) {
    if (const std::optional<std::string> path = find_program(name)) return std::make_unique<HostCompiler>(*path);
  }
  fail("CPU kernels are built with a C++20 compiler, and there is none on the PATH. Install g++, or set BRAZE_CXX.");
}

}  // namespace braze
