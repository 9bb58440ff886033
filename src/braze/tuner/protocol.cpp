#include "braze/tuner/protocol.h"

#include <nlohmann/json.hpp>

#include "braze/backends/embedded_files.h"
#include "braze/plan/serialize.h"
#include "braze/support/sha256.h"
#include "braze/support/text.h"

namespace braze {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(QuantizedBuffers, bits, codes, scales, zeros)

// A worker builds kernels from its own copy of their headers.
std::string worker_greeting() {
  static const std::string headers =
      sha256(join(embedded_files(), "", [](const EmbeddedFile& file) { return file.text; }));
  return "braze-worker " BRAZE_VERSION ", protocol 7, headers " + headers;
}

void send(const Channel& channel, const MeasureRequest& request) {
  channel.send(Json{{"plans", request.plans.size()},
                    {"precision", request.precision},
                    {"budget", request.budget_seconds},
                    {"ordinal", request.ordinal},
                    {"libraries", request.library_paths},
                    {"quantized", request.quantized ? Json(*request.quantized) : Json()},
                    {"integers", request.integers}}
                   .dump());
  for (const Plan& plan : request.plans) {
    const SerializedPlan serialized = serialize(plan);
    channel.send(serialized.metadata);
    channel.send(serialized.kernels);
  }
}

std::optional<MeasureRequest> receive_request(const Channel& channel) {
  const std::optional<std::string> message = channel.receive();
  if (!message) return std::nullopt;
  const Json header = Json::parse(*message);
  MeasureRequest request{std::vector<Plan>(header.at("plans").get<size_t>()), header.at("precision"),
                         header.at("budget"), header.at("ordinal"), header.at("libraries")};
  if (const Json& quantized = header.at("quantized"); !quantized.is_null())
    request.quantized = quantized.get<QuantizedBuffers>();
  header.at("integers").get_to(request.integers);
  for (Plan& plan : request.plans) {
    const std::optional<std::string> metadata = channel.receive();
    const std::optional<std::string> kernels = channel.receive();
    if (!metadata || !kernels) return std::nullopt;
    plan = deserialize(*metadata, *kernels);
  }
  return request;
}

void send(const Channel& channel, const Event& event) {
  const Json json{{"kind", event.kind},
                  {"plan", event.plan},
                  {"measurement", event.measurement},
                  {"lasting", event.measurement.is_lasting}};
  channel.send(json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::optional<Event> receive_event(const Channel& channel, Channel::Deadline deadline) {
  const std::optional<std::string> message = channel.receive(deadline);
  if (!message) return std::nullopt;
  const Json json = Json::parse(*message);
  Event event{json.at("kind"), json.at("plan"), json.at("measurement")};
  event.measurement.is_lasting = json.at("lasting");
  return event;
}

}  // namespace braze
