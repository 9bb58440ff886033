// The compiler's public interface: a model in, one .braze file out.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "braze/passes/quantize_report.h"
#include "braze/shape/dim.h"
#include "braze/support/progress.h"
#include "braze/support/tensor.h"

namespace braze {

namespace aten {
struct Program;
}  // namespace aten

// An ONNX file or a checkpoint folder, a serialised ONNX ModelProto, or what the torch.compile backend has traced.
struct ModelSource {
  std::string path;
  std::string_view onnx_bytes;
  const aten::Program* program = nullptr;
};

// Values are spelled as on the command line. A wrong one is an Error that lists the right ones.
struct CompileOptions {
  std::string target = "auto";
  std::string precision = "keep";
  std::map<std::string, Bounds> dims;
  std::vector<SymbolValues> opt_shapes;
  std::string keep_f32;  // a node's or a weight's name, or a regular expression for names and module paths
  std::string fusion = "all";
  std::string tune = "fast";
  std::string gpu;                    // whose cached timings to use: its name, or a part of it
  bool require_tuned = false;         // fail rather than choose a kernel by estimate
  bool overlap = true;                // whether a launch may start before the one before it ends
  std::vector<std::string> backends;  // empty: all that the target has
  int jobs = 0;                       // 0: one for each core
  std::string dump_folder;
  Reporter reporter;
  std::string quantize;  // empty: weights stay as the model has them
  // For a checkpoint: the defaults of its Capacity. 0: the model's limit, and 512 sequences.
  int64_t max_context = 0;
  int64_t max_sequences = 0;
  std::optional<int> device;  // the GPU to compile for and tune on, as a CUDA ordinal. By default 0, if there is one
  // For `quantize`: "self" or "none". By default a language model's int4 is calibrated, and so is whatever has samples.
  std::string calibrate;
  std::vector<std::vector<int64_t>> calibration_text;             // a language model's samples: sequences of ids
  std::vector<std::map<std::string, Tensor>> calibration_inputs;  // an ONNX model's: sets of its inputs
  std::string kv_cache = "keep";                                  // or "fp8"
};

struct CompileReport {
  std::string target;
  double seconds = 0;
  int64_t kernels_compiled = 0;
  int64_t slow_kernels_compiled = 0;  // those of them that took nvcc
  int64_t candidates_measured = 0;
  int64_t cache_hits = 0;  // binaries and candidates' timings
  int64_t launches = 0;    // in the largest bucket
  int64_t weight_bytes = 0;
  int64_t artifact_bytes = 0;
  QuantizeReport quantization;  // empty without `quantize`

  std::string to_json() const;
};

// A file already at `output_path` must be an artifact. If the compile fails, it stays as it was.
CompileReport compile(const ModelSource& source, const std::string& output_path, const CompileOptions& options = {});

// One line for each thing in the model that is unsupported. Compiles nothing.
std::vector<std::string> check(const ModelSource& source, const std::map<std::string, Bounds>& dims = {});

// A compiler that a backend drives.
struct ToolStatus {
  std::string name;
  bool found = false;
  std::string detail;  // its version and path, or what needs it and how to get it
};
// `describe` fails if it is missing.
ToolStatus probe_tool(std::string name, std::string (*describe)());
std::vector<ToolStatus> find_tools();

}  // namespace braze
