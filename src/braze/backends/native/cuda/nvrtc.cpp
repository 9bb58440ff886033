// NVRTC, loaded at run time. It needs no GPU and no driver.
#include <dlfcn.h>
#include <nvrtc.h>

#include <vector>

#include "braze/backends/embedded_files.h"
#include "braze/backends/toolchain.h"
#include "braze/plan/gpu_image.h"
#include "braze/support/error.h"
#include "braze/support/shared_library.h"
#include "braze/support/text.h"

namespace braze {
namespace {

#define NVRTC(name) library_.function<decltype(name)>(#name)

class Nvrtc final : public Toolchain {
 public:
  // NVRTC opens its built-ins by name alone, which fails unless its folder is on the loader's path.
  Nvrtc() {
    const std::string path = library_.path();
    dlopen(fmt::format("{}/libnvrtc-builtins.so.{}", path.substr(0, path.rfind('/')), version()).c_str(), RTLD_NOW);
  }

  std::string description() const override { return fmt::format("NVRTC {} ({})", version(), library_.path()); }
  std::string library_path() const override { return library_.path(); }
  std::string fingerprint(const Target& target) const override {
    return fmt::format("NVRTC {} {}{}", version(), join(flags(target), " "), target.has_ptx() ? ", with PTX" : "");
  }

  std::string build(const std::string& source, const Target& target) const override {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const EmbeddedFile& file : embedded_files()) {
      names.push_back(file.name);
      texts.push_back(file.text);
    }
    nvrtcProgram program = nullptr;
    check(NVRTC(nvrtcCreateProgram)(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                                    names.data()));
    const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(&program, NVRTC(nvrtcDestroyProgram));
    const std::vector<std::string> words = flags(target);
    std::vector<const char*> options{"--no-cache"};  // its own would start the driver, and keep a second copy
    for (const std::string& word : words) options.push_back(word.c_str());
    if (NVRTC(nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
      internal_error("NVRTC rejects a generated kernel:\n{}",
                     fetch(program, NVRTC(nvrtcGetProgramLogSize), NVRTC(nvrtcGetProgramLog)));
    }
    std::string cubin = fetch(program, NVRTC(nvrtcGetCUBINSize), NVRTC(nvrtcGetCUBIN));
    if (!target.has_ptx()) return cubin;
    return with_ptx(std::move(cubin), fetch(program, NVRTC(nvrtcGetPTXSize), NVRTC(nvrtcGetPTX)));
  }

 private:
  static std::vector<std::string> flags(const Target& target) {
    return {fmt::format("-arch={}{}", target.name, target.arch_suffix),
            fmt::format("-DBRAZE_HAS_PDL={:d}", target.has_pdl), "-std=c++20", "-default-device"};
  }

  std::string version() const {
    int major = 0;
    int minor = 0;
    check(NVRTC(nvrtcVersion)(&major, &minor));
    return fmt::format("{}.{}", major, minor);
  }

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC failed: {}", NVRTC(nvrtcGetErrorString)(result));
  }

  std::string fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                    nvrtcResult (*get)(nvrtcProgram, char*)) const {
    size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }

  SharedLibrary library_ = SharedLibrary::open(
      cuda_library_names("libnvrtc.so.13"),
      "GPU kernels are built with NVRTC, which can't be loaded ({}). Install the CUDA 13 toolkit or set CUDA_HOME, "
      "or use --target cpu.");
};

}  // namespace

std::unique_ptr<Toolchain> find_nvrtc() { return std::make_unique<Nvrtc>(); }

}  // namespace braze
