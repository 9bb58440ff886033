#include "braze/tuner/measurement.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "braze/support/error.h"

namespace braze {
namespace {

using Json = nlohmann::json;

// A compiler's first diagnostic, or else the first line.
std::string_view telling_line(std::string_view message) {
  constexpr size_t kLongest = 240;
  const size_t diagnostic = message.find("error", message.find('\n'));
  if (diagnostic != std::string_view::npos) message.remove_prefix(diagnostic);
  return message.substr(0, std::min(message.find('\n'), kLongest));
}

int64_t integer(const Json& json) {
  if (!json.is_number_integer()) fail("{} is not a whole number", json.dump());
  return json.get<int64_t>();
}

}  // namespace

Measurement dropped_for(std::string_view what_happened, std::string_view message) {
  // Compilers and CUDA's libraries have only their words to tell these from a fault of the kernel's.
  constexpr auto kMachineTrouble = std::to_array<std::string_view>(
      {"killed by signal", "Killed", "Terminated", "Interrupt", "No space left", "quota", "can't start", "can't write",
       "can't make", "out of memory", "allocate memory", "allocation failed"});
  const auto is_mentioned = [&](std::string_view words) { return message.find(words) != std::string_view::npos; };
  return {.why_dropped = fmt::format("{} ({})", what_happened, telling_line(message)),
          .is_lasting = std::ranges::none_of(kMachineTrouble, is_mentioned)};
}

void to_json(Json& json, const Measurement& measurement) {
  if (measurement.is_dropped()) return void(json["dropped"] = measurement.why_dropped);
  json["microseconds"] = measurement.microseconds;
  for (const GemmAlgorithm& algorithm : measurement.algorithms) {
    json["algorithms"].push_back({{"words", algorithm.words}, {"library_version", algorithm.library_version}});
  }
}

void from_json(const Json& json, Measurement& measurement) {
  measurement.why_dropped = json.value("dropped", "");
  if (measurement.is_dropped()) return;
  const Json& time = json.at("microseconds");
  if (!time.is_number() || time < 0) fail("{} is not a time", time.dump());
  measurement.microseconds = time.get<double>();
  for (const Json& stored : json.value("algorithms", Json::array_t())) {
    GemmAlgorithm& algorithm = measurement.algorithms.emplace_back();
    for (const Json& word : stored.at("words").get<Json::array_t>()) algorithm.words.push_back(integer(word));
    algorithm.library_version = integer(stored.at("library_version"));
  }
}

}  // namespace braze
