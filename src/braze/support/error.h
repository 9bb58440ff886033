// The three kinds of failure: the user's input is wrong, it is valid but beyond Braze, or Braze has a bug.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace braze {

// The base of all errors. The message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A valid model that Braze can't compile.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

// A broken invariant: never the user's fault.
class InternalError : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> format, Args&&... args) {
  throw UnsupportedError(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void internal_error(fmt::format_string<Args...> format, Args&&... args) {
  throw InternalError("internal error, please report it: " + fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace braze

#define BRAZE_ASSERT(condition) \
  ((condition) ? void() : ::braze::internal_error("{} fails at {}:{}", #condition, __FILE_NAME__, __LINE__))
