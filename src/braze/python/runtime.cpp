#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <mutex>

#include "braze/plan/inspect.h"
#include "braze/profiler/report_files.h"
#include "braze/python/bindings.h"
#include "braze/runtime/gpu.h"
#include "braze/runtime/model.h"
#include "braze/runtime/signature.h"
#include "braze/support/file.h"
#include "braze/support/locks.h"
#include "braze/support/target.h"

namespace braze::python {

std::vector<NamedTensor> read_tensors(const nb::dict& tensors) {
  std::vector<NamedTensor> items;
  for (const auto [name, description] : tensors) {
    auto [address, dtype, extents] = nb::cast<std::tuple<uintptr_t, std::string, Extents>>(description);
    items.push_back({from_python(name),
                     {dtype_named(dtype).value(), std::move(extents), reinterpret_cast<void*>(address), nullptr}});
  }
  return items;
}

namespace {

std::vector<Tensor> read_in_order(std::span<const Port> ports, const nb::dict& tensors, std::string_view role) {
  return in_port_order(ports, read_tensors(tensors), &NamedTensor::tensor, role);
}

// For a Model or a PythonContext.
template <class Runner>
void enqueue(Runner& runner, const nb::dict& inputs, const nb::dict& outputs, uintptr_t stream) {
  const std::vector<Tensor> in = read_in_order(runner.entry_point().inputs, inputs, "input");
  const std::vector<Tensor> out = read_in_order(runner.entry_point().outputs, outputs, "output");
  without_gil([&] { runner.enqueue(views_of(in), views_of(out), reinterpret_cast<Stream>(stream)); });
}

// Python code can't be trusted to keep a context to one thread, and a race would crash the interpreter.
class PythonContext {
 public:
  explicit PythonContext(const Model& model) : entry_(model.entry_point()), context_(model.make_context()) {}

  const EntryPoint& entry_point() const { return entry_; }

  // Calls a method of the context. Only without the GIL.
  template <auto Method, class... Args>
  auto call(Args... args) {
    const std::lock_guard lock(mutex_);
    return std::invoke(Method, *context_, args...);
  }
  void enqueue(std::span<const TensorView> inputs, std::span<const TensorView> outputs, Stream stream) {
    call<&Context::enqueue>(inputs, outputs, stream);
  }

 private:
  const EntryPoint& entry_;
  std::unique_ptr<Context> context_;
  CallMutex mutex_{"the context"};
};

nb::dict counters_of(PythonContext& context) {
  return to_python(without_gil([&] { return context.call<&Context::counters>(); }));
}

std::vector<NamedTensor> run_entry(const Model& model, std::string_view name, std::span<const NamedTensor> inputs) {
  const EntryPoint& entry = entry_named(model.artifact().plan(), name);
  std::vector<NamedTensor> outputs;
  for (Tensor& output :
       model.make_context(name)->run(in_port_order(entry.inputs, inputs, &NamedTensor::tensor, "input"))) {
    outputs.push_back({entry.outputs[outputs.size()].name, std::move(output)});
  }
  return outputs;
}

// An output's bytes, which NumPy takes by the buffer protocol: its cheapest way to make an array.
struct HostBytes {
  Tensor tensor;
};

int lend_bytes(PyObject* self, Py_buffer* view, int flags) {
  Tensor& tensor = nb::inst_ptr<HostBytes>(self)->tensor;
  return PyBuffer_FillInfo(view, self, tensor.mutable_data(), tensor.byte_size(), /*readonly=*/0, flags);
}

// Each output as (bytes, element type, shape), since NumPy itself lacks bf16. Tests name an `entry`, to run it alone.
nb::dict run_on_host(const Model& model, const nb::dict& tensors, std::optional<std::string> entry) {
  const std::vector<NamedTensor> inputs = read_tensors(tensors);
  nb::dict results;
  for (auto& [name, tensor] :
       without_gil([&] { return entry ? run_entry(model, *entry, inputs) : model.run(inputs); })) {
    results[to_python(name)] = nb::make_tuple(HostBytes{tensor}, name_of(tensor.dtype()), tensor.extents());
  }
  return results;
}

std::vector<Tensor> copy_to_host(Device& device, const std::vector<Tensor>& tensors, uintptr_t stream) {
  std::vector<Tensor> copies;
  const std::unique_ptr<Queue> queue = device.make_queue();
  queue->submit(reinterpret_cast<Stream>(stream), [&](Stream target) {
    for (const Tensor& tensor : tensors) {
      Tensor& copy = copies.emplace_back(tensor.dtype(), tensor.extents());
      queue->copy(copy.mutable_data(), tensor.data(), copy.byte_size(), Queue::Direction::kToHost, target);
    }
  });
  queue->synchronize();
  return copies;
}

// With a `stream`, the tensors are on the GPU and ready on it. An empty path asks for no file.
std::string profile(const Model& model, const nb::dict& tensors, std::optional<uintptr_t> stream, int ordinal,
                    nb::handle method, nb::handle trace_path, nb::handle html_path) {
  if (model.is_language_model()) fail("this is a language model. Save it, and use `braze profile` on the file.");
  const auto inputs = read_in_order(model.inputs(), tensors, "input");
  return without_gil([&, chosen = from_python(method), trace = from_python(trace_path), html = from_python(html_path)] {
    const ReportFiles files(trace, html);
    const TimedInputs timed{&model.entry_point(), stream ? copy_to_host(model.device(), inputs, *stream) : inputs};
    const Profile found = profile_model(model, timed, ordinal, chosen);
    files.write(found);
    return profile_as_json(found);
  });
}

struct PythonArtifact {
  std::shared_ptr<const Artifact> artifact;
  Capacity capacity;  // as it was asked for

  const Plan& plan() const { return artifact->plan(); }
};

// Each output as (element type, shape).
nb::dict output_types(const PythonArtifact& artifact, const nb::dict& shapes) {
  struct NamedExtents {
    std::string name;
    Extents extents;
  };
  refuse_language_model(artifact.plan());
  std::vector<NamedExtents> named;
  for (const auto [name, shape] : shapes) named.push_back({from_python(name), nb::cast<Extents>(shape)});
  const EntryPoint& entry = artifact.plan().entry_points.front();
  const SymbolValues symbols = bind_symbols(entry, in_port_order(entry.inputs, named, &NamedExtents::extents, "input"));
  nb::dict types;
  for (const Port& port : entry.outputs) {
    types[to_python(port.name)] = nb::make_tuple(name_of(port.type.dtype), evaluate(port.type.shape, symbols));
  }
  return types;
}

// Fails unless it is one.
nb::dict language_model_facts(const PythonArtifact& artifact) {
  const LanguageModel& model = language_model_of(artifact.plan());
  nb::dict facts;
  facts["architecture"] = to_python(model.architecture);
  facts["vocabulary"] = model.vocabulary;
  const Capacity capacity = choose_capacity(artifact.plan(), artifact.capacity);
  facts["max_context"] = capacity.max_context;
  facts["max_sequences"] = capacity.max_sequences;
  facts["stop_ids"] = model.stop_ids;
  return facts;
}

// None unless it is one.
nb::object encoder_facts(const PythonArtifact& artifact) {
  const Plan& plan = artifact.plan();
  if (!plan.text_encoder) return nb::none();
  const EntryPoint& entry = entry_named(plan, kEncodeEntry);
  nb::dict facts;
  facts["architecture"] = to_python(plan.text_encoder->architecture);
  facts["max_tokens"] = plan.text_encoder->max_tokens;
  facts["vocabulary"] = plan.text_encoder->vocabulary;
  nb::list inputs;
  for (const Port& port : entry.inputs) inputs.append(to_python(port.name));
  facts["inputs"] = inputs;
  facts["batch_tokens"] = most_rows(entry);
  facts["output"] = to_python(entry.outputs.at(0).name);
  facts["width"] = entry.outputs.at(0).type.shape.at(1).value();
  return facts;
}

nb::dict carried_files(const PythonArtifact& artifact) {
  nb::dict files;
  const Plan& plan = artifact.plan();
  for (const auto& [name, contents] : plan.text_encoder ? plan.text_encoder->files : language_model_of(plan).files) {
    files[to_python(name)] = nb::bytes(contents.data(), contents.size());
  }
  return files;
}

std::optional<std::string_view> gpu_target(int ordinal) {
  std::string why_not;
  const std::optional<GpuInfo> gpu = find_gpu(ordinal, why_not);
  const Target* target = gpu ? best_target_for(gpu->compute_capability) : nullptr;
  return target != nullptr ? std::optional(target->name) : std::nullopt;
}

}  // namespace

nb::dict to_python(const LaunchCounters& counters) {
  nb::dict named;
  named["direct_launches"] = counters.direct_launches;
  named["graph_replays"] = counters.graph_replays;
  named["graphs_recorded"] = counters.graphs_recorded;
  named["launches_rebound"] = counters.launches_rebound;
  named["shapes_prepared"] = counters.shapes_prepared;
  return named;
}

void bind_runtime(nb::module_& module) {
  using ReleasesGil = nb::call_guard<nb::gil_scoped_release>;
  module.def("gpu_target", gpu_target, ReleasesGil());
  module.def(
      "automatic_target",
      [](int ordinal) {
        std::string reason;
        return automatic_target(ordinal, reason).name;
      },
      ReleasesGil());
  nb::list targets;
  for (const Target& target : all_targets()) targets.append(target.name);
  module.attr("TARGETS") = targets;

  const std::array<PyType_Slot, 2> buffer_slots{{{Py_bf_getbuffer, reinterpret_cast<void*>(lend_bytes)}, {}}};
  const nb::class_<HostBytes> host_bytes(module, "HostBytes", nb::type_slots(buffer_slots.data()));

  nb::class_<PythonArtifact>(module, "Artifact")
      .def_static("open",
                  [](nb::handle path) {
                    return without_gil([file = from_python(path)] { return PythonArtifact{Artifact::open(file)}; });
                  })
      .def("with_capacity",
           [](const PythonArtifact& self, int64_t max_context, int64_t max_sequences, int64_t kv_cache_tokens) {
             const Capacity asked{max_context, max_sequences, kv_cache_tokens};
             if (asked != Capacity()) choose_capacity(self.plan(), asked);
             return PythonArtifact{self.artifact, asked};
           })
      .def("save", [](const PythonArtifact& self,
                      nb::handle path) { without_gil([&, file = from_python(path)] { self.artifact->save(file); }); })
      .def(
          "inspect", [](const PythonArtifact& self) { return inspect_as_json(self.plan()); }, ReleasesGil())
      .def("output_types", output_types)
      .def("language_model", language_model_facts)
      .def("text_encoder", encoder_facts)
      .def("files", carried_files)
      .def_prop_ro("is_language_model",
                   [](const PythonArtifact& self) { return self.plan().language_model.has_value(); })
      .def(
          "check_draft",
          [](const PythonArtifact& self, bool looks_up, const PythonArtifact* draft, int64_t tokens) {
            check_draft(self.plan(), draft != nullptr ? &draft->plan() : nullptr, {looks_up, nullptr, tokens});
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def(
          "load",
          [](const PythonArtifact& self, int device, bool looks_up, const Model* draft, int64_t tokens) {
            return Model(self.artifact, device, self.capacity, {looks_up, draft, tokens});
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), ReleasesGil())
      .def_prop_ro("target", [](const PythonArtifact& self) { return self.plan().target; });

  nb::class_<Model>(module, "Model")
      .def("run", run_on_host, nb::arg(), nb::arg().none() = nb::none())
      .def("profile", profile, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg())
      .def("enqueue", enqueue<const Model>)
      .def("synchronize", &Model::synchronize, ReleasesGil())
      .def(
          "context", [](const Model& self) { return new PythonContext(self); }, ReleasesGil());

  nb::class_<PythonContext>(module, "Context")
      .def("enqueue", enqueue<PythonContext>)
      .def("synchronize", &PythonContext::call<&Context::synchronize>, ReleasesGil())
      .def("poison_arena", &PythonContext::call<&Context::poison_arena>, ReleasesGil())
      .def("counters", counters_of);
}

}  // namespace braze::python
