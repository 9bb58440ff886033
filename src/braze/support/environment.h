// The process's environment.
#pragma once

#include <cstdlib>
#include <string>

namespace braze {

// Empty if it isn't set. Braze takes an empty variable for an unset one.
inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace braze
