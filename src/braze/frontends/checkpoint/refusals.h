// What a checkpoint asks for that Braze doesn't do, gathered so that the user hears of all of it at once.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "braze/frontends/checkpoint/json.h"

namespace braze::checkpoint {

struct Refusals {
  std::vector<std::string> lines;

  // `instead` is a sentence: what is supported, or what to do.
  void add(const Json& setting, std::string_view instead) {
    lines.push_back(setting.describe() + ", which is not supported. " + std::string(instead));
  }
};

}  // namespace braze::checkpoint
