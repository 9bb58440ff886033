#include "braze/frontends/checkpoint/json.h"

#include <boost/algorithm/string/predicate.hpp>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "braze/support/error.h"
#include "braze/support/limits.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

std::string abridged(std::string text, size_t limit) {
  if (text.size() > limit) text.replace(limit, std::string::npos, "...");
  return text;
}

// The parser's messages quote the input, which needn't be UTF-8.
std::string as_ascii(std::string text) {
  for (char& c : text) c = static_cast<unsigned char>(c) < 0x80 ? c : '?';
  return printable(text);
}

// A first reading that builds nothing, so that what is built later can be printed and compared by recursion.
void screen(std::string_view text, const std::string& source) {
  using Event = nlohmann::json::parse_event_t;
  std::vector<std::set<std::string>> keys;  // of each open object or list
  const auto check = [&](size_t depth, Event event, const nlohmann::json& name) {
    if (event == Event::object_start || event == Event::array_start) {
      if (depth == limits::kNesting) {
        fail("{} nests more than {} deep, as no checkpoint's does. Download it again.", source, limits::kNesting);
      }
      keys.resize(depth);
      keys.emplace_back();
    } else if (event == Event::key && !keys[depth - 1].insert(name.get<std::string>()).second) {
      // Readers differ on which of two equal keys counts.
      fail("{} has the key {} twice. Remove one.", source, in_quotes(name.get<std::string>()));
    }
    return false;
  };
  try {
    std::ignore = nlohmann::json::parse(text, check);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail("{} is not valid JSON: {}. Correct it, or download it again.", source,
         as_ascii(abridged(std::string(message.substr(message.find(']') + 2)), 200)));
  }
}

}  // namespace

Json::Json(std::shared_ptr<const nlohmann::json> value, std::string source, std::string path)
    : value_(std::move(value)), source_(std::move(source)), path_(std::move(path)) {}

Json Json::parse_any(std::string_view text, std::string source) {
  if (std::ssize(text) > kMaxBytes) {
    fail("{} has {}, and the limit is {}. Download it again.", source, format_bytes(std::ssize(text)),
         format_bytes(kMaxBytes));
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) fail("{} is in UTF-16. Save it as UTF-8.", source);
  screen(text, source);
  auto root = std::make_shared<const nlohmann::json>(nlohmann::json::parse(text));
  return {std::move(root), std::move(source), ""};
}

Json Json::parse(std::string_view text, std::string source) {
  Json root = parse_any(text, std::move(source));
  if (!root.is_object()) fail("{} must hold a JSON object. Correct it, or download it again.", root.source_);
  return root;
}

Json Json::parse_list(std::string_view text, std::string source) {
  Json root = parse_any(text, std::move(source));
  if (!root.is_list()) fail("{} must hold a JSON list. Correct it, or download it again.", root.source_);
  return root;
}

Json Json::child(const nlohmann::json* value, std::string path) const {
  return {{value_, value}, source_, std::move(path)};
}

Json::operator bool() const { return value_ && !value_->is_null(); }
bool Json::is_list() const { return value_ && value_->is_array(); }
bool Json::is_object() const { return value_ && value_->is_object(); }
bool Json::is_blank() const { return !*this || value_->empty() || *value_ == false; }
bool Json::equals(std::string_view literal) const { return value_ && *value_ == nlohmann::json::parse(literal); }

bool Json::means_the_same_as(const Json& other) const {
  if (!*this || !other) return !*this && !other;
  if (!value_->is_string() || !other.value_->is_string()) return *value_ == *other.value_;
  return boost::iequals(text(), other.text());
}

Json Json::operator[](std::string_view key) const {
  std::string path = (path_.empty() ? "" : path_ + ".") + abridged(as_ascii(std::string(key)), 200);
  if (!*this) return child(nullptr, std::move(path));
  if (!is_object()) reject("an object");
  const auto found = value_->find(std::string(key));
  return child(found == value_->end() ? nullptr : &*found, std::move(path));
}

std::vector<std::string> Json::keys() const {
  if (!*this) return {};
  if (!is_object()) reject("an object");
  std::vector<std::string> keys;
  for (const auto& item : value_->items()) keys.push_back(item.key());
  return keys;
}

std::vector<Json> Json::items() const {
  // Each item carries its path, so a long list would take far more memory than its text.
  constexpr size_t kMaxItems = 4096;
  if (!*this) return {};
  if (!is_list() || value_->size() > kMaxItems) reject(fmt::format("a list of at most {} items", kMaxItems));
  std::vector<Json> items;
  for (const auto& item : *value_) items.push_back(child(&item, fmt::format("{}[{}]", path_, items.size())));
  return items;
}

std::vector<Json> Json::items_or_itself() const {
  if (!*this || is_list()) return items();
  return {*this};
}

bool Json::boolean(std::optional<bool> fallback) const {
  if (!*this && fallback) return *fallback;
  if (!*this || !value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

int64_t Json::integer(int64_t lowest, int64_t highest, std::optional<int64_t> fallback) const {
  if (!*this && fallback) return *fallback;
  std::optional<int64_t> whole;
  if (*this && value_->is_number_float()) {
    const auto number = value_->get<double>();
    if (std::abs(number) < 0x1p53 && number == std::floor(number)) whole = static_cast<int64_t>(number);
  } else if (*this && value_->is_number_integer()) {
    if (!value_->is_number_unsigned() || value_->get<uint64_t>() <= INT64_MAX) whole = value_->get<int64_t>();
  }
  if (!whole || *whole < lowest || *whole > highest) reject(fmt::format("an integer from {} to {}", lowest, highest));
  return *whole;
}

double Json::positive(std::optional<double> fallback) const {
  if (!*this && fallback) return *fallback;
  if (!*this || !value_->is_number() || value_->get<double>() <= 0) reject("a positive number");
  return value_->get<double>();
}

double Json::non_negative(std::optional<double> fallback) const { return equals("0") ? 0 : positive(fallback); }

std::string Json::text(std::optional<std::string_view> fallback) const {
  if (!*this && fallback) return std::string(*fallback);
  if (!*this || !value_->is_string()) reject("a string");
  return value_->get<std::string>();
}

std::string Json::describe() const {
  return fmt::format("{} in {} is {}", path_, source_, value_ ? abridged(value_->dump(-1, ' ', true), 80) : "missing");
}

void Json::reject(std::string_view expected) const {
  fail("{}, and must be {}. Correct it, or download the file again.", describe(), expected);
}

}  // namespace braze::checkpoint
