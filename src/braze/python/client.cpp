// The engine's client, for an event loop: a descriptor becomes readable when there are events to take.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

#include "braze/python/settings.h"
#include "braze/runtime/model.h"

namespace braze::python {
namespace {

struct EventCounter {
  EventCounter() : descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (descriptor < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  EventCounter(const EventCounter&) = delete;
  EventCounter& operator=(const EventCounter&) = delete;
  ~EventCounter() { close(descriptor); }

  int descriptor;
};

TokenMask mask_from(const nb::bytes& bytes) {
  TokenMask mask(bytes.size() / sizeof(int32_t));
  std::memcpy(mask.data(), bytes.data(), mask.size() * sizeof(int32_t));
  return mask;
}

nb::tuple tuple_of(const engine::Event& event) {
  const bool has_ended = event.reason != FinishReason::kUnfinished;
  const nb::object logprobs =
      event.logprobs ? nb::object(nb::make_tuple(event.logprobs->logprob, event.logprobs->top)) : nb::none();
  return nb::make_tuple(event.request, event.id, event.is_of_prompt, logprobs, event.cached_tokens,
                        has_ended ? std::optional(name_of(event.reason)) : std::nullopt, to_python(event.error),
                        event.has_lost_device);
}

class PythonClient {
 public:
  explicit PythonClient(const Model& model)
      : client_(model.engine(), [counter = counter_] { eventfd_write(counter->descriptor, 1); }) {}

  int descriptor() const { return counter_->descriptor; }

  engine::RequestId submit(const nb::list& all) {
    std::vector<engine::Request> requests;
    for (const nb::handle each : all) {
      const auto settings = nb::cast<nb::dict>(each);
      engine::Request& request = requests.emplace_back();
      read_settings(settings, request);
      request.prompt = nb::cast<TokenIds>(settings["prompt"]);
      request.min_new_tokens = nb::cast<int64_t>(settings["min_new_tokens"]);
      if (settings.contains("guide")) request.guide = mask_from(nb::cast<nb::bytes>(settings["guide"]));
    }
    return client_.submit_all(std::move(requests));
  }

  void guide(engine::RequestId request, const nb::bytes& mask) { client_.guide(request, mask_from(mask)); }
  void cancel(engine::RequestId request) { client_.cancel(request); }

  nb::list take() {
    eventfd_t count = 0;
    eventfd_read(counter_->descriptor, &count);
    nb::list events;
    for (const engine::Event& event : client_.take({})) events.append(tuple_of(event));
    return events;
  }

 private:
  std::shared_ptr<EventCounter> counter_ = std::make_shared<EventCounter>();
  engine::Client client_;
};

}  // namespace

void bind_client(nb::module_& module) {
  nb::class_<PythonClient>(module, "Client")
      .def_static("open", [](const Model& model) { return without_gil([&] { return new PythonClient(model); }); })
      .def("descriptor", &PythonClient::descriptor)
      .def("submit", &PythonClient::submit)
      .def("guide", &PythonClient::guide)
      .def("cancel", &PythonClient::cancel)
      .def("take", &PythonClient::take);
}

}  // namespace braze::python
