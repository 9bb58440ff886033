// config.json, as a family reads it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "braze/frontends/checkpoint/refusals.h"

namespace braze::checkpoint {

// Far beyond any model, and small enough that products of sizes can't overflow.
constexpr int64_t kMaxWidth = int64_t{1} << 24;
constexpr int64_t kMaxCount = 4096;  // of heads, layers or experts

class Config {
 public:
  // `keys` are the family's: JSON objects of those that it reads, with transformers' default for each. Under "aliases"
  // it may give another name for any. Of the keys that every family reads, it need only have those whose defaults
  // differ. A key that changes the maths of some other family is refused at once.
  Config(Json written, std::span<const std::string_view> keys, Refusals& refusals);

  // As the file has it, or if that is absent or null, the default.
  Json operator[](std::string_view key) const { return as_written(key).otherwise(default_of(key)); }
  // For a key whose null means "none".
  Json nullable(std::string_view key) const { return as_written(key).is_written() ? as_written(key) : default_of(key); }
  Json as_written(std::string_view key) const;

  int64_t width(std::string_view key) const { return (*this)[key].integer(1, kMaxWidth); }
  int64_t count(std::string_view key) const { return (*this)[key].integer(1, kMaxCount); }
  bool flag(std::string_view key) const { return (*this)[key].boolean(false); }

  Refusals& refusals() const { return refusals_; }

 private:
  Json family_key(std::string_view key) const;
  Json default_of(std::string_view key) const;

  Json written_;
  std::vector<Json> keys_;
  Json common_keys_;
  Refusals& refusals_;
};

}  // namespace braze::checkpoint
