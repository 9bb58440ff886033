// Model.run on PyTorch's tensors. A small model's launches take microseconds, so the work for each tensor is done here
// and the work for each shape is done once. The tensors are read through their Python attributes: nothing links
// PyTorch.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <map>

#include "braze/python/bindings.h"
#include "braze/runtime/model.h"
#include "braze/runtime/signature.h"
#include "braze/support/arithmetic.h"

namespace braze::python {
namespace {

// As many as a context keeps prepared.
constexpr size_t kMaxShapes = 128;

nb::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

nb::object call_method(nb::handle object, nb::handle name) {
  return checked(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}

// As PyTorch gives them: an empty axis counts as 1.
Extents dense_strides(const Extents& extents) {
  Extents strides(extents.size(), 1);
  for (size_t i = extents.size(); i > 1; --i) {
    strides[i - 2] = checked_multiply(strides[i - 1], std::max<int64_t>(extents[i - 1], 1));
  }
  return strides;
}

// Safe from many threads: the GIL guards the shapes.
class TorchRunner {
 public:
  // `torch` is a _torch.Placement.
  TorchRunner(Model model, nb::handle torch)
      : model_(std::move(model)),
        tensor_class_(torch.attr("tensor_class")),
        device_(torch.attr("device")),
        empty_(torch.attr("empty")),
        empty_strided_(torch.attr("empty_strided")),
        current_gpu_(torch.attr("current_gpu")),
        gpu_(torch.attr("gpu")),
        current_stream_(torch.attr("current_stream")),
        type_name_(torch.attr("type_name")) {
    refuse_language_model(model_.artifact().plan());
    const auto describe = [&](const Port& port) {
      return TorchPort{to_python(port.name), torch.attr("dtype_named")(to_python(name_of(port.type.dtype)))};
    };
    for (const Port& port : model_.inputs()) inputs_.push_back(describe(port));
    for (const Port& port : model_.outputs()) outputs_.push_back(describe(port));
  }

  // Whether `inputs` is a dict of PyTorch's tensors, all on this runner's device.
  bool takes(nb::handle inputs) const {
    if (!PyDict_CheckExact(inputs.ptr()) || nb::len(inputs) == 0) return false;
    for (const auto [name, value] : nb::borrow<nb::dict>(inputs)) {
      if (!nb::isinstance(value, tensor_class_) || !nb::getattr(value, device_name_).equal(device_)) return false;
    }
    return true;
  }

  // Only for inputs that it takes.
  nb::dict run(const nb::dict& inputs) {
    // PyTorch reuses a freed tensor's memory in stream order, so dense copies need not outlive the call.
    const std::vector<nb::object> tensors = dense_in_order(inputs);
    std::vector<Extents> extents;
    extents.reserve(tensors.size());
    for (const nb::object& tensor : tensors) extents.push_back(nb::cast<Extents>(nb::getattr(tensor, shape_name_)));
    const std::shared_ptr<const OutputShapes> shapes = output_shapes(extents);

    std::vector<TensorView> views;
    views.reserve(inputs_.size() + outputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      views.push_back({address_of(tensors[i]), type_of_input(i, tensors[i]), extents[i]});
    }
    const bool is_quick = can_allocate_quickly();
    nb::dict outputs;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      // A model may list an output twice.
      if (!outputs.contains(outputs_[i].name)) {
        outputs[outputs_[i].name] = is_quick ? empty_strided_(shapes->tuples[i], shapes->strides[i], outputs_[i].dtype)
                                             : allocate(shapes->tuples[i], outputs_[i].dtype);
      }
      views.push_back({address_of(outputs[outputs_[i].name]), model_.outputs()[i].type.dtype, shapes->extents[i]});
    }
    auto* const stream = reinterpret_cast<Stream>(nb::cast<uintptr_t>(current_stream_()));
    const std::span all(views);
    without_gil([&] { model_.enqueue(all.first(inputs_.size()), all.last(outputs_.size()), stream); });
    return outputs;
  }

 private:
  struct TorchPort {
    nb::str name;
    nb::object dtype;
  };
  struct OutputShapes {
    std::vector<Extents> extents;
    std::vector<nb::tuple> tuples;
    std::vector<nb::tuple> strides;
  };

  std::vector<nb::object> dense_in_order(const nb::dict& inputs) const {
    if (inputs.size() != inputs_.size()) refuse_names(inputs);
    std::vector<nb::object> tensors;
    tensors.reserve(inputs_.size());
    for (const TorchPort& port : inputs_) {
      const nb::object tensor = nb::borrow(PyDict_GetItem(inputs.ptr(), port.name.ptr()));
      if (!tensor) refuse_names(inputs);
      const nb::object dense = call_method(tensor, contiguous_name_);
      // A view may be negated only by a flag, and not in its memory. Asking first skips PyTorch's dispatcher.
      const bool is_negated = call_method(dense, is_neg_name_).is(nb::handle(Py_True));
      tensors.push_back(is_negated ? call_method(dense, resolve_neg_name_) : dense);
    }
    return tensors;
  }

  [[noreturn]] void refuse_names(const nb::dict& inputs) const {
    std::vector<std::string> names;
    for (const auto [name, value] : inputs) names.push_back(from_python(name));
    match_names(model_.inputs(), std::vector<std::string_view>(names.begin(), names.end()), "input");
    fail("the inputs' names aren't spelt as the model's are. Take them from inspect().");
  }

  // Shared, since PyTorch releases the GIL while it allocates, and another thread may then drop them.
  std::shared_ptr<const OutputShapes> output_shapes(const std::vector<Extents>& inputs) {
    if (const auto known = shapes_.find(inputs); known != shapes_.end()) return known->second;
    const auto shapes = std::make_shared<OutputShapes>(OutputShapes{model_.output_shapes(inputs)});
    for (const Extents& extents : shapes->extents) {
      shapes->tuples.emplace_back(nb::cast(extents));
      shapes->strides.emplace_back(nb::cast(dense_strides(extents)));
    }
    if (shapes_.size() >= kMaxShapes) shapes_.clear();
    return shapes_[inputs] = shapes;
  }

  DType type_of_input(size_t index, nb::handle tensor) const {
    const nb::object dtype = nb::getattr(tensor, dtype_name_);
    if (dtype.is(inputs_[index].dtype)) return model_.inputs()[index].type.dtype;
    return dtype_named(from_python(type_name_(inputs_[index].name, dtype))).value();
  }

  void* address_of(nb::handle tensor) const {
    return reinterpret_cast<void*>(nb::cast<uintptr_t>(call_method(tensor, data_ptr_name_)));
  }

  // `empty_strided_` takes no device, and allocates on the thread's current one.
  bool can_allocate_quickly() const { return !empty_strided_.is_none() && current_gpu_().equal(gpu_); }

  // The size goes by keyword too: PyTorch takes a microsecond longer over one that is given by position.
  nb::object allocate(nb::handle shape, nb::handle dtype) const {
    const std::array arguments{shape.ptr(), dtype.ptr(), device_.ptr()};
    return checked(PyObject_Vectorcall(empty_.ptr(), arguments.data(), 0, empty_keywords_.ptr()));
  }

  Model model_;
  nb::object tensor_class_;
  nb::object device_;
  nb::object empty_;
  nb::object empty_strided_;
  nb::object current_gpu_;
  nb::object gpu_;
  nb::object current_stream_;
  nb::object type_name_;
  std::vector<TorchPort> inputs_;
  std::vector<TorchPort> outputs_;
  std::map<std::vector<Extents>, std::shared_ptr<const OutputShapes>> shapes_;  // by the inputs' extents

  nb::object contiguous_name_ = interned("contiguous");
  nb::object data_ptr_name_ = interned("data_ptr");
  nb::object device_name_ = interned("device");
  nb::object dtype_name_ = interned("dtype");
  nb::object is_neg_name_ = interned("is_neg");
  nb::object resolve_neg_name_ = interned("resolve_neg");
  nb::object shape_name_ = interned("shape");
  nb::tuple empty_keywords_ = nb::make_tuple(interned("size"), dtype_name_, device_name_);
};

}  // namespace

void bind_torch(nb::module_& module) {
  nb::class_<TorchRunner>(module, "TorchRunner")
      .def(nb::init<Model, nb::handle>())
      .def("takes", &TorchRunner::takes, nb::arg().none())
      .def("run", &TorchRunner::run);
}

}  // namespace braze::python
