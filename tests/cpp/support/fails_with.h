// For tests of messages.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "braze/support/error.h"

namespace braze {

// Whether `action` throws an Error whose message has all the `parts`.
template <class Action>
testing::AssertionResult fails_with(const Action& action, std::initializer_list<std::string_view> parts) {
  try {
    action();
  } catch (const Error& error) {
    for (const std::string_view part : parts) {
      if (std::string_view(error.what()).find(part) != std::string_view::npos) continue;
      return testing::AssertionFailure() << "\"" << part << "\" is not in: " << error.what();
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "there was no Error";
}

}  // namespace braze
