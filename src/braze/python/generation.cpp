#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <mutex>

#include "braze/python/settings.h"
#include "braze/runtime/model.h"
#include "braze/support/locks.h"

namespace braze::python {
namespace {

using Logits = nb::ndarray<nb::numpy, float>;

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
  GenerateOptions options{.check_interrupt = signal_check()};
  read_settings(settings, options);
  return options;
}

Logits to_numpy(Tensor logits) {
  const std::vector<size_t> shape(logits.extents().begin(), logits.extents().end());
  const nb::capsule owner(new Tensor(logits), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  return {logits.mutable_data<float>(), shape.size(), shape.data(), owner};
}

nb::list list_of(const std::vector<Logprobs>& all) {
  nb::list list;
  for (const Logprobs& each : all) list.append(nb::make_tuple(each.logprob, each.top));
  return list;
}

nb::tuple tuple_of(const Completion& completion) {
  const bool has_ended = completion.reason != FinishReason::kUnfinished;
  return nb::make_tuple(completion.ids, has_ended ? std::optional(name_of(completion.reason)) : std::nullopt,
                        list_of(completion.logprobs), list_of(completion.prompt_logprobs), completion.cached_tokens);
}

nb::list generate(const Model& model, const std::vector<TokenIds>& prompts, const nb::dict& settings) {
  const GenerateOptions options = options_from(settings);
  nb::list completions;
  for (const Completion& completion : without_gil([&] { return model.generate_batch(prompts, options); })) {
    completions.append(tuple_of(completion));
  }
  return completions;
}

// What a stream's latest call of `next` added to its completion.
Completion latest_part(const Completion& whole, bool has_token, bool is_first) {
  Completion part{.reason = whole.reason, .cached_tokens = whole.cached_tokens};
  if (has_token) part.ids.push_back(whole.ids.back());
  if (has_token && !whole.logprobs.empty()) part.logprobs.push_back(whole.logprobs.back());
  if (is_first) part.prompt_logprobs = whole.prompt_logprobs;
  return part;
}

// Python code can't be trusted to keep a session to one thread, nor to drop a stream before it starts another. So calls
// take turns, and each stream has a number.
class PythonSession {
 public:
  explicit PythonSession(Session session) : session_(std::move(session)) {}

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

  int64_t start(const nb::dict& settings, const TokenIds& more) {
    return with([&, options = options_from(settings)](Session& session) {
      session.start(options, more);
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

  // With the stream's next id, if it has one, and why it has finished, if it has.
  nb::tuple next(int64_t stream) {
    return tuple_of(with([&](Session& session) {
      if (stream != stream_) return Completion{.reason = FinishReason::kCancelled};
      const bool is_first = session.completion().ids.empty();
      const bool has_token = session.next().has_value();
      return latest_part(session.completion(), has_token, is_first);
    }));
  }

  // A finalizer may come here in the middle of a call, which has ended the stream or is about to.
  void cancel(int64_t stream) {
    if (mutex_.is_held_by_this_thread() || mutex_.is_abandoned()) return;
    with([&](Session& session) {
      if (stream == stream_) session.cancel();
    });
  }

 private:
  Session session_;
  CallMutex mutex_{"the session"};
  int64_t length_before_call_ = 0;
  int64_t stream_ = 0;
};

nb::dict generation_counters(const Model& model) {
  const GenerationCounters counters = without_gil([&] { return model.generation_counters(); });
  nb::dict named = to_python(counters);
  named["caches_allocated"] = counters.caches_allocated;
  named["steps"] = counters.steps;
  named["prompt_tokens_computed"] = counters.prompt_tokens_computed;
  named["prompt_tokens_cached"] = counters.prompt_tokens_cached;
  named["preemptions"] = counters.preemptions;
  named["tokens_drafted"] = counters.tokens_drafted;
  named["tokens_accepted"] = counters.tokens_accepted;
  named["requests_running"] = counters.requests_running;
  named["requests_waiting"] = counters.requests_waiting;
  named["page_tokens"] = counters.page_tokens;
  named["kv_cache_tokens_held"] = counters.kv_cache_tokens_held;
  named["kv_cache_tokens"] = counters.kv_cache_tokens;
  named["window_tokens_held"] = counters.window_tokens_held;
  named["window_tokens"] = counters.window_tokens;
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
          "open",
          [](const Model& model, nb::handle cache_salt) {
            return without_gil([&, salt = from_python(cache_salt)] { return new PythonSession(model.session(salt)); });
          })
      .def("start", &PythonSession::start)
      .def("next", &PythonSession::next)
      .def("cancel", &PythonSession::cancel)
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
