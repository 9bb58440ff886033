// nvcc and CUTLASS's headers. CUTLASS prepares a launch in host code, so each kernel is a shared library.
#include <algorithm>
#include <filesystem>

#include "braze/backends/backend.h"
#include "braze/backends/embedded_files.h"
#include "braze/support/checksum.h"
#include "braze/support/environment.h"
#include "braze/support/error.h"
#include "braze/support/file.h"
#include "braze/support/hash.h"
#include "braze/support/own_folder.h"
#include "braze/support/process.h"
#include "braze/support/shared_library.h"
#include "braze/support/text.h"

namespace braze {
namespace {

namespace fs = std::filesystem;

// The oldest that the skeletons are written for.
constexpr std::pair kOldestCutlass{4, 2};

std::string find_nvcc_program() {
  for (const std::string& folder : cuda_toolkit_folders()) {
    if (const std::optional<std::string> path = find_program(folder + "/bin/nvcc")) return *path;
  }
  if (const std::optional<std::string> path = find_program("nvcc")) return *path;
  fail("CUTLASS's kernels are built with nvcc, and there is none. Install the CUDA 13 toolkit or set CUDA_HOME.");
}

// It is always named to nvcc, so that the fingerprint is of the one that runs.
std::string find_nvcc_host_compiler() {
  const std::string chosen = environment_variable("NVCC_CCBIN");
  if (const std::optional<std::string> path = find_program(chosen.empty() ? "g++" : chosen)) return *path;
  if (!chosen.empty()) fail("NVCC_CCBIN names {}, which is not a program. Correct it or unset it.", in_quotes(chosen));
  fail("nvcc needs a C++ compiler, and there is no g++ on the PATH. Install it, or set NVCC_CCBIN.");
}

struct Headers {
  std::string folder;  // holds cutlass/ and cute/
  std::pair<int, int> version;

  // Where the RMSNorm is, unless it was installed among the rest.
  std::string utilities() const { return folder + "/../tools/util/include"; }
};

// `root` is the include folder or the one above it.
std::optional<Headers> headers_in(const std::string& root) {
  for (const std::string& folder : {root + "/include", root}) {
    std::error_code ignored;
    if (!fs::is_regular_file(folder + "/cutlass/version.h", ignored)) continue;
    const std::string text = read_file(folder + "/cutlass/version.h", "CUTLASS's header");
    const auto number = [&](const std::string& definition) {
      const size_t at = text.find(definition);
      return at == std::string::npos ? 0 : static_cast<int>(std::strtol(&text[at + definition.size()], nullptr, 10));
    };
    return Headers{folder, {number("#define CUTLASS_MAJOR"), number("#define CUTLASS_MINOR")}};
  }
  return std::nullopt;
}

// The folders of packages in the Python environment that this code is installed in, as a module or as a program.
std::vector<fs::path> python_package_folders() {
  const fs::path own = own_folder();
  if (own.filename() == "braze") return {own.parent_path()};
  if (own.filename() != "bin") return {};
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(own.parent_path() / "lib", error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with("python3")) continue;
    folders.insert(folders.end(), {entry->path() / "site-packages", entry->path() / "dist-packages"});
  }
  std::ranges::sort(folders);
  return folders;
}

std::vector<std::string> usual_header_roots() {
  std::vector<std::string> roots;
  for (const fs::path& packages : python_package_folders()) roots.push_back(packages / "cutlass_library/source");
#ifdef BRAZE_FETCHED_CUTLASS
  roots.emplace_back(BRAZE_FETCHED_CUTLASS);
#endif
  if (const std::string conda = environment_variable("CONDA_PREFIX"); !conda.empty()) roots.push_back(conda);
  roots.insert(roots.end(), {"/usr/local/cutlass", "/usr/local", "/usr"});
  return roots;
}

Headers find_headers() {
  const std::string chosen = environment_variable("BRAZE_CUTLASS_DIR");
  for (const std::string& root : chosen.empty() ? usual_header_roots() : std::vector{chosen}) {
    const std::optional<Headers> headers = headers_in(root);
    if (!headers) continue;
    if (headers->version >= kOldestCutlass) return *headers;
    fail("{} holds CUTLASS {}.{}, and Braze needs {}.{} or later. Set BRAZE_CUTLASS_DIR to a newer copy.",
         in_quotes(headers->folder), headers->version.first, headers->version.second, kOldestCutlass.first,
         kOldestCutlass.second);
  }
  if (!chosen.empty()) {
    fail("BRAZE_CUTLASS_DIR names {}, which has no include/cutlass/version.h. Correct it or unset it.",
         in_quotes(chosen));
  }
  fail(
      "CUTLASS's headers are missing. Install the wheel's `cutlass` extra, run `make build` in a clone with a network, "
      "or set BRAZE_CUTLASS_DIR to a copy of CUTLASS.");
}

// Of every file's name and content. At 27 MB this takes milliseconds, so no record of dates has to be trusted.
uint64_t digest_of(const Headers& headers) {
  std::vector<fs::path> files;
  for (const std::string& library : {headers.folder + "/cute", headers.folder + "/cutlass", headers.utilities()}) {
    std::error_code error;
    if (library == headers.utilities() && !fs::exists(library, error)) continue;
    for (fs::recursive_directory_iterator entry(library, error), end; !error && entry != end; entry.increment(error)) {
      if (entry->is_regular_file(error)) files.push_back(entry->path());
    }
    if (error) fail("can't list CUTLASS's headers in {}: {}", in_quotes(library), error.message());
  }
  std::ranges::sort(files);
  uint64_t digest = 0;
  for (const fs::path& file : files) {
    const std::string text = read_file(file, "CUTLASS's header");
    digest = hash_text(digest, std::string_view(file.native()).substr(headers.folder.size()));
    digest = hash_combine(digest, text.size() << 32 | crc32c(bytes_of(text)));
  }
  return digest;
}

// The first line that the command prints with `word` in it.
std::string line_of(const std::vector<std::string>& command, std::string_view word = "") {
  const ProcessResult result = run_process(command);
  const size_t at = result.output.find(word);
  if (!result.succeeded || at == std::string::npos) {
    fail("{} doesn't tell its version. It said: {}", in_quotes(command[0]), printable(result.output));
  }
  return result.output.substr(at, result.output.find('\n', at) - at);
}

class Nvcc final : public Toolchain {
 public:
  Nvcc() {
    if (!version_.starts_with("release 13.")) {
      fail("{} is {}, and Braze needs CUDA 13. Set CUDA_HOME to such a toolkit.", in_quotes(path_),
           printable(version_));
    }
  }

  std::string description() const override {
    return fmt::format("nvcc {} ({}), CUTLASS {}.{} ({})", version_, path_, cutlass_.version.first,
                       cutlass_.version.second, cutlass_.folder);
  }

  std::string fingerprint(const Target& target) const override {
    const std::string identity =
        fmt::format("nvcc {} with {} for {}, CUTLASS {:016x}", version_, line_of({host_, "--version"}),
                    line_of({host_, "-dumpmachine"}), digest_of(cutlass_));
    // nvcc reads more flags from these variables.
    return fmt::format("{} {} {} {}", identity, environment_variable("NVCC_PREPEND_FLAGS"), join(flags(target), " "),
                       environment_variable("NVCC_APPEND_FLAGS"));
  }

  // Instantiating a Hopper kernel's templates takes nearly all of it.
  int64_t memory_per_build() const override { return int64_t{4608} << 20; }

  std::string build(const std::string& source, const Target& target) const override {
    const TemporaryFolder folder;
    write_embedded_files(folder.path());
    write_scratch_file(folder / "kernel.cu", source);
    write_scratch_file(folder / "exports", fmt::format("{{ global: {}; local: *; }};\n", kKernelEntry));
    std::vector<std::string> command = flags(target);
    command.insert(command.begin(), {path_, "-ccbin", host_, "-I", folder.path(), "-I", cutlass_.folder, "-I",
                                     cutlass_.utilities(), "-Xlinker", "--version-script=" + folder / "exports",
                                     folder / "kernel.cu", "-o", folder / "kernel.so"});
    const ProcessResult result = run_process(command, folder.path());
    if (!result.succeeded) fail("{} can't build a CUTLASS kernel. It said:\n{}", in_quotes(path_), result.output);
    return read_file(folder / "kernel.so", "the kernel");
  }

 private:
  // An assert left in a kernel makes ptxas serialise wgmma.
  static std::vector<std::string> flags(const Target& target) {
    const std::string arch = fmt::format("{}{}", target.compute_capability, target.arch_suffix);
    const std::string code = target.has_ptx() ? fmt::format("[sm_{0},compute_{0}]", arch) : "sm_" + arch;
    return {fmt::format("-gencode=arch=compute_{},code={}", arch, code),
            fmt::format("-DBRAZE_HAS_PDL={:d}", target.has_pdl),
            "-std=c++20",
            "-DNDEBUG",
            "--expt-relaxed-constexpr",
            "--no-device-link",
            "--shared",
            "--cudart=static",
            "-w",
            "-Xcompiler=-O1,-fPIC,-fvisibility=hidden,-fno-strict-aliasing,-ffunction-sections,-fdata-sections",
            "-Xlinker=--gc-sections,--strip-all"};
  }

  std::string path_ = find_nvcc_program();
  std::string host_ = find_nvcc_host_compiler();
  Headers cutlass_ = find_headers();
  std::string version_ = line_of({path_, "--version"}, "release ");
};

}  // namespace

std::unique_ptr<Toolchain> find_nvcc() { return std::make_unique<Nvcc>(); }

std::optional<std::string> why_cutlass_is_missing() {
  try {
    find_nvcc();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace braze
