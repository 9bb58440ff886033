#include "braze/tuner/timings.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "braze/support/error.h"
#include "braze/support/file.h"
#include "braze/support/limits.h"
#include "braze/support/output_guard.h"
#include "braze/support/sha256.h"
#include "braze/support/target.h"
#include "braze/support/text.h"

namespace braze {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormat = "braze-timings";
constexpr int kVersion = 1;
// A key starts with this much of its processor's digest, so the processors can be listed without reading every entry.
constexpr size_t kProcessorDigits = 12;

struct WorkTimings {
  Processor processor;
  std::string work;
  Records records;
};

std::string key_of(const Processor& processor, const std::string& work) {
  const std::string digest = sha256_of_parts({std::to_string(kVersion), processor.name, processor.target});
  return digest.substr(0, kProcessorDigits) + sha256_of_parts({digest, work}).substr(kProcessorDigits);
}

std::string text_of(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json json_of(const WorkTimings& timings) {
  Json candidates = Json::object();
  for (const auto& [key, record] : timings.records) {
    Json& json = candidates[key] = record.measurement;
    json["name"] = record.name;
    json["tools"] = record.tools;
  }
  return {{"gpu", timings.processor.name},
          {"target", timings.processor.target},
          {"work", timings.work},
          {"candidates", std::move(candidates)}};
}

std::string checked_digest(std::string text) {
  if (!Cache::is_key(text)) fail("{} is not a digest", in_quotes(text));
  return text;
}

// Runs `read`, and turns the JSON library's complaints into Errors.
auto reading_json(const auto& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("{}", printable(message.substr(message.find("] ") + 2)));
  }
}

Json parse(std::string_view text) {
  limits::check_json_nesting(text);
  return Json::parse(text);
}

WorkTimings timings_in(const Json& json) {
  WorkTimings timings{{json.at("gpu"), json.at("target")}, checked_digest(json.at("work"))};
  if (timings.processor.name.empty()) fail("the GPU has no name");
  if (std::ranges::count(all_targets(), timings.processor.target, &Target::name) == 0) {
    fail("{} is not a target", in_quotes(timings.processor.target));
  }
  for (const auto& [key, record] : json.at("candidates").get_ref<const Json::object_t&>()) {
    timings.records[checked_digest(key)] = {record.at("name"), record.at("tools"), record};
  }
  return timings;
}

std::optional<WorkTimings> load(const Cache& cache, const std::string& key) {
  const std::optional<std::string> text = cache.read(Cache::Shelf::kTimings, key);
  if (!text) return std::nullopt;
  try {
    WorkTimings timings = reading_json([&] { return timings_in(parse(*text)); });
    return key_of(timings.processor, timings.work) == key ? std::optional(std::move(timings)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // another version of Braze wrote it
  }
}

std::vector<WorkTimings> entries_in_export(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) fail("it is in UTF-16, and must be in UTF-8");
  const Json root = parse(text);
  if (!root.is_object() || root.value("format", Json()) != kFormat) fail("it is not a file of Braze's timings");
  if (root.at("version") != kVersion) {
    fail("its format is version {}, and this Braze reads version {}", root.at("version").dump(), kVersion);
  }
  std::vector<WorkTimings> exported;
  for (const Json& json : root.at("races").get_ref<const Json::array_t&>()) {
    try {
      exported.push_back(reading_json([&] { return timings_in(json); }));
    } catch (const Error& error) {
      fail("in timing {}, {}", exported.size() + 1, error.what());
    }
  }
  return exported;
}

}  // namespace

Records load_timings(const Cache& cache, const Processor& processor, const std::string& work) {
  return load(cache, key_of(processor, work)).value_or(WorkTimings()).records;
}

// Of two processes that add to one entry at once, one loses its records, and they are measured again.
void store_timings(Cache& cache, const Processor& processor, const std::string& work, const Records& records) {
  WorkTimings timings{processor, work, records};
  timings.records.merge(load_timings(cache, processor, work));
  cache.write(Cache::Shelf::kTimings, key_of(processor, work), text_of(json_of(timings)));
}

std::map<Processor, int64_t> timed_processors(const Cache& cache) {
  std::map<std::string, std::vector<std::string>> keys;  // by processor
  for (const Cache::Entry& entry : cache.entries(Cache::Shelf::kTimings)) {
    keys[entry.key.substr(0, kProcessorDigits)].push_back(entry.key);
  }
  std::map<Processor, int64_t> counts;
  for (const auto& [prefix, alike] : keys) {
    std::optional<WorkTimings> timings;
    for (auto key = alike.begin(); !timings && key != alike.end(); ++key) timings = load(cache, *key);
    if (timings) counts[timings->processor] = std::ssize(alike);
  }
  return counts;
}

int64_t export_timings(const Cache& cache, const std::string& path) {
  OutputGuard().writes(path, FileKind::kTimings);
  Json exported = Json::array();
  for (const Cache::Entry& entry : cache.entries(Cache::Shelf::kTimings)) {
    if (const std::optional<WorkTimings> timings = load(cache, entry.key)) exported.push_back(json_of(*timings));
  }
  write_file(path, text_of({{"format", kFormat}, {"version", kVersion}, {"races", exported}}, 1));
  return std::ssize(exported);
}

int64_t import_timings(Cache& cache, const std::string& path) {
  const std::string text = read_file(path, "the file of timings");
  std::vector<WorkTimings> exported;
  try {
    exported = reading_json([&] { return entries_in_export(text); });
  } catch (const Error& error) {
    fail("can't import {}: {}. Write it again with `braze cache export`.", in_quotes(path), error.what());
  }
  for (const WorkTimings& timings : exported) store_timings(cache, timings.processor, timings.work, timings.records);
  if (const std::optional<std::string> why = cache.write_failure()) {
    fail("can't import into the cache: {}. Set BRAZE_CACHE_DIR to a writable folder.", *why);
  }
  cache.trim_if_grown();
  return std::ssize(exported);
}

}  // namespace braze
