#include "braze/python/bindings.h"
#include "braze/support/error.h"

namespace braze::python {
namespace {

nb::object decode(std::string_view text, const char* errors) {
  return checked(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), errors));
}

// Not nb::exception, which can't carry a message that quotes a name that isn't UTF-8.
template <class Exception>
nb::handle bind_exception(nb::module_& module, const std::string& name, nb::handle base, const char* doc) {
  const nb::handle type =
      checked(PyErr_NewExceptionWithDoc(("braze." + name).c_str(), doc, base.ptr(), nullptr)).release();
  module.attr(name.c_str()) = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Exception& error) {
          PyErr_SetObject(static_cast<PyObject*>(python_type), decode(error.what(), "backslashreplace").ptr());
        }
      },
      type.ptr());
  return type;
}

}  // namespace

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::string from_python(nb::handle text) {
  if (!nb::isinstance<nb::str>(text)) fail("a name must be a str, and {} is not.", nb::repr(text).c_str());
  const auto bytes = nb::borrow<nb::bytes>(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {bytes.c_str(), bytes.size()};
}

nb::str to_python(std::string_view text) { return nb::borrow<nb::str>(decode(text, "surrogateescape")); }

void bind_module(nb::module_& module) {
  // Models often live until the interpreter exits, in a global or on a daemon thread.
  nb::set_leak_warnings(false);
  module.attr("__version__") = BRAZE_VERSION;
  const nb::handle error =
      bind_exception<Error>(module, "Error", PyExc_Exception, "The base of all of Braze's errors.");
  bind_exception<UnsupportedError>(module, "UnsupportedError", error, "A valid model that Braze can't compile.");
  bind_aten(module);
  bind_compiler(module);
  bind_files(module);
  bind_runtime(module);
  bind_generation(module);
  bind_client(module);
  bind_dlpack(module);
  bind_torch(module);
}

}  // namespace braze::python

NB_MODULE(_core, module) { braze::python::bind_module(module); }
