#include "braze/tuner/trial.h"

#include <nlohmann/json.hpp>

#include "braze/plan/serialize.h"

namespace braze {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(QuantizedBuffers, bits, codes, scales, zeros)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CachePlaces, buffer, past)

std::string worker_greeting() { return "braze-worker " BRAZE_VERSION ", protocol 4"; }

void send(const Channel& channel, const Trial& trial) {
  channel.send(Json{{"plans", trial.plans.size()},
                    {"precision", trial.precision},
                    {"budget", trial.budget_seconds},
                    {"libraries", trial.library_paths},
                    {"quantized", trial.quantized ? Json(*trial.quantized) : Json()},
                    {"places", trial.places ? Json(*trial.places) : Json()}}
                   .dump());
  for (const Plan& plan : trial.plans) {
    const SerializedPlan serialized = serialize(plan);
    channel.send(serialized.metadata);
    channel.send(serialized.kernels);
  }
}

std::optional<Trial> receive_trial(const Channel& channel) {
  const std::optional<std::string> message = channel.receive();
  if (!message) return std::nullopt;
  const Json header = Json::parse(*message);
  Trial trial{std::vector<Plan>(header.at("plans").get<size_t>()), header.at("precision"), header.at("budget"),
              header.at("libraries")};
  if (const Json& quantized = header.at("quantized"); !quantized.is_null())
    trial.quantized = quantized.get<QuantizedBuffers>();
  if (const Json& places = header.at("places"); !places.is_null()) trial.places = places.get<CachePlaces>();
  for (Plan& plan : trial.plans) {
    const std::optional<std::string> metadata = channel.receive();
    const std::optional<std::string> kernels = channel.receive();
    if (!metadata || !kernels) return std::nullopt;
    plan = deserialize(*metadata, *kernels);
  }
  return trial;
}

void send(const Channel& channel, const Event& event) {
  const Json json{
      {"kind", event.kind}, {"plan", event.plan}, {"verdict", event.verdict}, {"lasting", event.verdict.is_lasting}};
  channel.send(json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::optional<Event> receive_event(const Channel& channel, Channel::Deadline deadline) {
  const std::optional<std::string> message = channel.receive(deadline);
  if (!message) return std::nullopt;
  const Json json = Json::parse(*message);
  Event event{json.at("kind"), json.at("plan"), json.at("verdict")};
  event.verdict.is_lasting = json.at("lasting");
  return event;
}

}  // namespace braze
