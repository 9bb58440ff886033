#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <mutex>

#include "braze/python/bindings.h"
#include "braze/runtime/model.h"
#include "braze/support/locks.h"

namespace braze::python {
namespace {

using Logits = nb::ndarray<nb::numpy, float>;
using NamedCompletion = std::pair<TokenIds, std::string_view>;

// Lets Ctrl-C in. It does so seldom, since the GIL may be long in coming.
InterruptCheck signal_check() {
  using Clock = std::chrono::steady_clock;
  return [last = Clock::now()]() mutable {
    if (Clock::now() - last < std::chrono::milliseconds(100)) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    last = Clock::now();
  };
}

GenerateOptions options_from(const nb::dict& settings) {
  const auto read = [&]<class T>(const char* name, T& field) {
    if (settings.contains(name)) field = nb::cast<T>(settings[name]);
  };
  GenerateOptions options{.check_interrupt = signal_check()};
  read("max_new_tokens", options.max_new_tokens);
  read("temperature", options.sampling.temperature);
  read("top_k", options.sampling.top_k);
  read("top_p", options.sampling.top_p);
  read("seed", options.sampling.seed);
  read("min_p", options.sampling.min_p);
  read("repetition_penalty", options.sampling.repetition_penalty);
  read("stop_ids", options.stop_ids);
  read("steps_ahead", options.steps_ahead);
  return options;
}

Logits to_numpy(Tensor logits) {
  const std::vector<size_t> shape(logits.extents().begin(), logits.extents().end());
  const nb::capsule owner(new Tensor(logits), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  return {logits.mutable_data<float>(), shape.size(), shape.data(), owner};
}

std::vector<NamedCompletion> generate(const Model& model, const std::vector<TokenIds>& prompts,
                                      const nb::dict& settings) {
  const GenerateOptions options = options_from(settings);
  std::vector<NamedCompletion> named;
  for (Completion& completion : without_gil([&] { return model.generate_batch(prompts, options); })) {
    named.emplace_back(std::move(completion.ids), name_of(completion.reason));
  }
  return named;
}

// Python code can't be trusted to keep a session to one thread, nor to drop a stream before it starts another. So calls
// take turns, and each stream has a number.
class PythonSession {
 public:
  explicit PythonSession(const Model& model) : session_(model.session()) {}

  // Without the GIL, which the holder of the lock may be waiting for.
  template <class Function>
  auto with(const Function& function) {
    const nb::gil_scoped_release released;
    const std::lock_guard lock(mutex_);
    length_before_call_ = session_.length();
    return function(session_);
  }

  // A signal handler may read the session whose call it interrupts. It sees the ids from before that call, to which an
  // interrupted call goes back.
  template <class Function>
  auto read(const Function& function) {
    if (mutex_.is_held_by_this_thread()) return function(session_, length_before_call_);
    return with([&](const Session& session) { return function(session, session.length()); });
  }

  TokenIds ids() {
    return read([](const Session& session, int64_t length) {
      return TokenIds(session.ids().begin(), session.ids().begin() + length);
    });
  }
  int64_t length() {
    return read([](const Session&, int64_t length) { return length; });
  }
  nb::dict counters() {
    return to_python(read([](const Session& session, int64_t) { return session.counters(); }));
  }

  int64_t start(const nb::dict& settings) {
    return with([this, options = options_from(settings)](Session& session) {
      session.start(options);
      return ++stream_;
    });
  }

  int64_t step(const nb::dict& settings) {
    return with([this, sampling = options_from(settings).sampling](Session& session) {
      const int64_t id = session.step(sampling);
      ++stream_;
      return id;
    });
  }

  // The stream's next id, if it has one, and why it has finished, if it has.
  std::pair<std::optional<int64_t>, std::optional<std::string_view>> next(int64_t stream) {
    using Result = decltype(next(stream));
    return with([&](Session& session) -> Result {
      if (stream != stream_) return {std::nullopt, name_of(FinishReason::kCancelled)};
      const std::optional<int64_t> id = session.next();
      if (session.finish_reason() == FinishReason::kUnfinished) return {id, std::nullopt};
      return {id, name_of(session.finish_reason())};
    });
  }

 private:
  Session session_;
  CallMutex mutex_{"the session"};
  int64_t length_before_call_ = 0;
  int64_t stream_ = 0;
};

nb::dict generation_counters(const Model& model) {
  const GenerationCounters counters = model.generation_counters();
  nb::dict named = to_python(counters);
  named["caches_allocated"] = counters.caches_allocated;
  return named;
}

}  // namespace

void bind_generation(nb::module_& module) {
  module.def("generate", generate);
  module.def("generation_counters", generation_counters);
  module.def("logits", [](const Model& model, const TokenIds& ids) {
    return to_numpy(without_gil([&] { return model.logits(ids, signal_check()); }));
  });

  nb::class_<PythonSession>(module, "Session")
      .def_static(
          "open", [](const Model& model) { return new PythonSession(model); }, nb::call_guard<nb::gil_scoped_release>())
      .def("start", &PythonSession::start)
      .def("next", &PythonSession::next)
      .def("step", &PythonSession::step)
      .def("append",
           [](PythonSession& self, const TokenIds& ids) {
             self.with([&](Session& session) { session.append(ids, signal_check()); });
           })
      .def("truncate",
           [](PythonSession& self, int64_t length) { self.with([&](Session& session) { session.truncate(length); }); })
      .def("logits", [](PythonSession& self) { return to_numpy(self.with(std::mem_fn(&Session::logits))); })
      .def("ids", &PythonSession::ids)
      .def("length", &PythonSession::length)
      .def("counters", &PythonSession::counters);
}

}  // namespace braze::python
