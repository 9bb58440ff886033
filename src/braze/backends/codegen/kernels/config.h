// The contract between the compiler and a skeleton is a config: a struct in a header that both compile. The compiler
// fills one in and prints it into the kernel's source, where it is the skeleton's template argument. What follows from
// a config, such as a layout of shared memory, is a constexpr member of it, and so is written once.
//
// Like every header of configs, this one includes nothing of the standard library's.
#pragma once

namespace braze {

// Each config has one, as kSkeleton.
struct SkeletonInfo {
  const char* name;    // for people: in `inspect`, and in a GPU kernel's symbol
  const char* header;  // below backends/. It defines `skeleton` for that config
};

template <class A, class B>
constexpr auto larger(A a, B b) {
  return a > b ? a : b;
}
constexpr long long padded(long long size, long long multiple) { return (size + multiple - 1) / multiple * multiple; }

}  // namespace braze

// Lets the compiler print a config. It doesn't compile unless it names every field.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define BRAZE_CONFIG(Config, ...)                                          \
  template <class Visitor>                                                 \
  auto visit_fields([[maybe_unused]] const Config& whole, Visitor visit) { \
    __VA_OPT__(const auto& [__VA_ARGS__] = whole;)                         \
    return visit(#Config, #__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__);        \
  }
// NOLINTEND(bugprone-macro-parentheses)
