// An object of settings in which any key may change the maths.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "braze/frontends/checkpoint/refusals.h"

namespace braze::checkpoint {

// It remembers what has been asked for, so that a key that no reader knows is refused rather than ignored.
class Settings {
 public:
  explicit Settings(Json object) : object_(std::move(object)) {}

  Json operator[](std::string_view key) {
    known_.emplace(key);
    return object_[key];
  }
  // For keys that can't change the result.
  void ignore(std::span<const std::string_view> keys) { known_.insert(keys.begin(), keys.end()); }

  // A null, or an empty list or object, asks for nothing.
  void refuse_unknown(Refusals& refusals) const {
    for (const std::string& key : object_.keys()) {
      const Json setting = object_[key];
      if (known_.contains(key) || (setting.is_blank() && !setting.equals("false"))) continue;
      refusals.add(setting, "Braze doesn't know this key, and it may change the maths. If it doesn't, remove it.");
    }
  }

 private:
  Json object_;
  std::set<std::string_view> known_;  // literals
};

}  // namespace braze::checkpoint
