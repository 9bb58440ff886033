#include "braze/compiler/compiler.h"
#include "braze/compiler/progress_display.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <chrono>
#include <future>

#include "braze/python/bindings.h"
#include "braze/runtime/model.h"
#include "braze/support/error.h"

namespace braze::python {
namespace {

// A path, a serialised ModelProto or an AtenProgram, which must outlive the result.
ModelSource source_from(nb::handle source) {
  if (const aten::Program* program = as_aten_program(source)) return {.program = program};
  if (!nb::isinstance<nb::bytes>(source)) return {.path = from_python(source)};
  const auto bytes = nb::borrow<nb::bytes>(source);
  return {.onnx_bytes = {bytes.c_str(), bytes.size()}};
}

std::map<std::string, Bounds> bounds_from(const nb::dict& dims) {
  std::map<std::string, Bounds> bounds;
  for (const auto [name, range] : dims) {
    const auto [lowest, highest] = nb::cast<std::pair<int64_t, int64_t>>(range);
    bounds[from_python(name)] = {lowest, highest};
  }
  return bounds;
}

CompileOptions options_from(const nb::dict& settings) {
  CompileOptions options{.target = from_python(settings["target"]),
                         .precision = from_python(settings["precision"]),
                         .dims = bounds_from(nb::cast<nb::dict>(settings["dims"])),
                         .keep_f32 = from_python(settings["keep_f32"]),
                         .fusion = from_python(settings["fusion"]),
                         .tune = from_python(settings["tune"]),
                         .gpu = from_python(settings["gpu"]),
                         .require_tuned = nb::cast<bool>(settings["require_tuned"]),
                         .overlap = nb::cast<bool>(settings["overlap"]),
                         .jobs = nb::cast<int>(settings["jobs"]),
                         .dump_folder = from_python(settings["dump"]),
                         .quantize = from_python(settings["quantize"]),
                         .max_context = nb::cast<int64_t>(settings["max_context"]),
                         .max_sequences = nb::cast<int64_t>(settings["max_sequences"]),
                         .device = nb::cast<std::optional<int>>(settings["device"]),
                         .calibrate = from_python(settings["calibrate"]),
                         .calibration_text = nb::cast<std::vector<TokenIds>>(settings["calibration_text"]),
                         .kv_cache = from_python(settings["kv_cache"])};
  for (const nb::handle sample : settings["calibration_inputs"]) {
    std::map<std::string, Tensor>& inputs = options.calibration_inputs.emplace_back();
    for (const auto& [name, tensor] : read_tensors(nb::cast<nb::dict>(sample))) inputs[name] = tensor;
  }
  for (const nb::handle backend : settings["backends"]) options.backends.push_back(from_python(backend));
  for (const nb::handle shape : settings["opt_shapes"]) {
    SymbolValues& values = options.opt_shapes.emplace_back();
    for (const auto [name, value] : nb::cast<nb::dict>(shape)) values[from_python(name)] = nb::cast<int64_t>(value);
  }
  return options;
}

// Python sees signals on its main thread alone, and the compiler reports from any. So the compiler runs on another,
// while this one watches for Ctrl-C.
std::string compile_interruptibly(nb::handle model, nb::handle output, const nb::dict& settings, nb::handle on_note) {
  std::atomic<bool> interrupted = false;
  const ModelSource source = source_from(model);
  const std::string path = from_python(output);
  CompileOptions options = options_from(settings);
  ProgressDisplay display;
  const Reporter shown = nb::cast<bool>(settings["progress"]) ? display.reporter() : Reporter();
  options.reporter.on_progress = [&](std::string_view stage, int64_t done, int64_t total) {
    if (interrupted) fail("the compile was interrupted");
    if (shown.on_progress) shown.on_progress(stage, done, total);
  };
  options.reporter.on_note = [&](std::string_view message) {
    display.erase_live_line();
    const nb::gil_scoped_acquire gil;
    on_note(to_python(message));
  };

  std::future<CompileReport> report = std::async(std::launch::async, [&] { return compile(source, path, options); });
  const auto is_done = [&] {
    const nb::gil_scoped_release released;
    return report.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
  };
  while (!is_done()) interrupted = interrupted || PyErr_CheckSignals() != 0;
  if (interrupted) throw nb::python_error();
  return report.get().to_json();
}

nb::list check_model(nb::handle model, const nb::dict& dims) {
  const ModelSource source = source_from(model);
  const std::map<std::string, Bounds> bounds = bounds_from(dims);
  nb::list lines;
  for (const std::string& problem : without_gil([&] { return check(source, bounds); }))
    lines.append(to_python(problem));
  return lines;
}

}  // namespace

void bind_compiler(nb::module_& module) {
  module.def("compile", compile_interruptibly);
  module.def("check", check_model);
}

}  // namespace braze::python
