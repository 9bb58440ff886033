// The rules for files that the Python code shares with the core.
#include <optional>

#include "braze/python/bindings.h"
#include "braze/support/file.h"
#include "braze/support/output_guard.h"
#include "braze/tuner/cache.h"

namespace braze::python {
namespace {

void check_artifact_output(nb::handle path) {
  without_gil([file = from_python(path)] { OutputGuard().writes(file, FileKind::kArtifact); });
}

nb::str chat_cache_folder() {
  return to_python(without_gil([] {
    const Cache cache = Cache::from_environment();
    cache.make_private();
    return cache.make_folder(Cache::Shelf::kChat);
  }));
}

using PythonFolder = std::optional<TemporaryFolder>;

}  // namespace

void bind_files(nb::module_& module) {
  module.def("check_artifact_output", check_artifact_output);
  module.def("chat_cache_folder", chat_cache_folder);
  module.def("cache_max_bytes", [] { return Cache::from_environment().max_bytes(); });
  module.def("trim_cache", [] { without_gil([] { Cache::from_environment().trim(); }); });
  nb::class_<PythonFolder>(module, "TemporaryFolder")
      .def(nb::init<>())
      .def("__enter__", [](PythonFolder& self) { return to_python(self.emplace().path()); })
      .def("__exit__", [](PythonFolder& self, const nb::args& /*exception*/) { self.reset(); });
}

}  // namespace braze::python
