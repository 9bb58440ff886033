// A libnvrtc.so.13 that hands each source to translate.py, whose command is in $EMULATED_COMPILER.
#include <nvrtc.h>

#include <cstring>
#include <string>

#include "braze/support/environment.h"
#include "braze/support/file.h"
#include "braze/support/process.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
struct _nvrtcProgram {
  braze::TemporaryFolder folder;
  std::string output;  // the library's path, or what went wrong
};

namespace {

nvrtcResult size_of_output(nvrtcProgram program, size_t* size) {
  *size = program->output.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult copy_output(nvrtcProgram program, char* to) {
  std::memcpy(to, program->output.c_str(), program->output.size() + 1);
  return NVRTC_SUCCESS;
}

}  // namespace

// A version that no toolkit has keeps these images apart from real ones in Braze's cache.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 999;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int /*headers*/,
                               const char* const* /*texts*/, const char* const* /*names*/) {
  *program = new _nvrtcProgram;
  braze::write_scratch_file((*program)->folder / "kernel.cu", source);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int /*count*/, const char* const* /*options*/) {
  const auto result =
      braze::run_process({braze::environment_variable("EMULATED_COMPILER"), program->folder / "kernel.cu"});
  program->output = result.output;
  return result.succeeded ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "an error in the emulator"; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) { return size_of_output(program, size); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { return size_of_output(program, size); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) { return size_of_output(program, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* to) { return copy_output(program, to); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* to) { return copy_output(program, to); }
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* to) { return copy_output(program, to); }
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
