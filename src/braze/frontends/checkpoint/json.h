// The JSON of a checkpoint, which nobody has vouched for.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braze::checkpoint {

// A value, or the absence of one, that knows where it is. Asking for the wrong type is an Error that says where. A
// null counts as absent.
class Json {
 public:
  static constexpr int64_t kMaxBytes = 100'000'000;  // the safetensors format's limit on a header

  // An object. `source` names it in messages: "config.json".
  static Json parse(std::string_view text, std::string source);
  static Json parse_list(std::string_view text, std::string source);

  explicit operator bool() const;
  // Whether its key was written at all, even with a null.
  bool is_written() const { return value_ != nullptr; }
  bool is_list() const;
  bool is_object() const;
  // Whether it is absent, false, or an empty list or object.
  bool is_blank() const;
  // `literal` is JSON.
  bool equals(std::string_view literal) const;
  // Equal, or strings that differ only in case.
  bool means_the_same_as(const Json& other) const;

  // Absent if this is.
  Json operator[](std::string_view key) const;
  // This, or if it is absent, `other`.
  Json otherwise(const Json& other) const { return *this || !other ? *this : other; }
  std::vector<std::string> keys() const;
  std::vector<Json> items() const;
  // For a setting that is one value or a list of them.
  std::vector<Json> items_or_itself() const;

  // Each fails if the value is absent and there is no fallback.
  bool boolean(std::optional<bool> fallback = {}) const;
  int64_t integer(int64_t lowest, int64_t highest, std::optional<int64_t> fallback = {}) const;
  double positive(std::optional<double> fallback = {}) const;
  double non_negative(std::optional<double> fallback = {}) const;
  std::string text(std::optional<std::string_view> fallback = {}) const;

  // rope_scaling.type in config.json is "dynamic"
  std::string describe() const;
  // `expected` completes "and must be".
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  Json(std::shared_ptr<const nlohmann::json> value, std::string source, std::string path);
  static Json parse_any(std::string_view text, std::string source);
  Json child(const nlohmann::json* value, std::string path) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string source_;
  std::string path_;
};

}  // namespace braze::checkpoint
