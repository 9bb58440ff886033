#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "braze/python/bindings.h"
#include "braze/runtime/model.h"
#include "braze/support/arithmetic.h"

namespace braze::python {
namespace {

using Imported = nb::ndarray<nb::ro>;

nb::dlpack::dtype to_dlpack(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = is_unsigned(dtype) ? Code::UInt : Code::Int;
  if (is_float(dtype)) code = dtype == DType::kBF16 ? Code::Bfloat : Code::Float;
  if (dtype == DType::kBool) code = Code::Bool;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

// None for a type that Braze lacks.
nb::object type_name(nb::dlpack::dtype dtype) {
  for (int i = 0; i <= static_cast<int>(DType::kF64); ++i) {
    if (to_dlpack(static_cast<DType>(i)) == dtype) return to_python(name_of(static_cast<DType>(i)));
  }
  return nb::none();
}

bool is_contiguous(const Imported& array) {
  int64_t dense = 1;
  for (size_t axis = array.ndim(); axis-- > 0 && array.size() != 0;) {
    if (array.shape(axis) != 1 && array.stride(axis) != dense) return false;
    dense *= static_cast<int64_t>(array.shape(axis));
  }
  return true;
}

// Another library's tensor: what keeps it alive, whether it is contiguous, and its address, element type and shape.
nb::tuple import_tensor(const Imported& array) {
  const nb::capsule owner(new Imported(array), [](void* kept) noexcept { delete static_cast<Imported*>(kept); });
  return nb::make_tuple(owner, is_contiguous(array), reinterpret_cast<uintptr_t>(array.data()),
                        type_name(array.dtype()), Extents(array.shape_ptr(), array.shape_ptr() + array.ndim()));
}

// A tensor in GPU memory that Braze allocated.
struct DeviceTensor {
  DType dtype;
  Extents extents;
  int ordinal;
  Memory memory;

  nb::ndarray<> to_capsule() const {
    const nb::capsule owner(new Memory(memory), [](void* kept) noexcept { delete static_cast<Memory*>(kept); });
    const std::vector<size_t> shape(extents.begin(), extents.end());
    return nb::ndarray<>(memory.get(), shape.size(), shape.data(), owner, nullptr, to_dlpack(dtype),
                         nb::device::cuda::value, ordinal);
  }
};

DeviceTensor allocate(const Model& model, int ordinal, const std::string& dtype_name, const Extents& extents) {
  const DType dtype = dtype_named(dtype_name).value();
  const int64_t bytes = checked_multiply(element_count(extents), size_of(dtype));
  return {dtype, extents, ordinal, model.device().allocate(bytes, "an output")};
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("import_tensor", import_tensor);
  nb::class_<DeviceTensor>(module, "DeviceTensor")
      .def_static("allocate", allocate, nb::call_guard<nb::gil_scoped_release>())
      .def("to_capsule", &DeviceTensor::to_capsule);
}

}  // namespace braze::python
