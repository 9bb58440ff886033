// The module braze._core. It deals in addresses and names; python/braze turns arrays into those.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <vector>

namespace braze {
struct LaunchCounters;
struct NamedTensor;
namespace aten {
struct Program;
}  // namespace aten
}  // namespace braze

namespace braze::python {

namespace nb = nanobind;

void bind_aten(nb::module_& module);
void bind_compiler(nb::module_& module);
void bind_files(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_client(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_torch(nb::module_& module);

// As python/braze describes each: (address, element type, shape). They own nothing, and may be on the GPU.
std::vector<NamedTensor> read_tensors(const nb::dict& tensors);

// Null unless it is a _core.AtenProgram.
const aten::Program* as_aten_program(nb::handle object);

// Takes over what a function of Python's C API returned, or throws its error.
nb::object checked(PyObject* result);

// Names and paths are any bytes. Those that aren't UTF-8 go to Python and back as surrogates, as file names do.
std::string from_python(nb::handle text);
nb::str to_python(std::string_view text);
nb::dict to_python(const LaunchCounters& counters);

template <class Function>
auto without_gil(const Function& function) {
  const nb::gil_scoped_release released;
  return function();
}

}  // namespace braze::python
