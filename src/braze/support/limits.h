// The most that Braze takes. Each is far above any real model's, and docs/limits.md lists them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace braze::limits {

constexpr int64_t kFileBytes = 1'000'000'000'000;
constexpr int64_t kTextBytes = 1'000'000'000;  // of a file that is copied into memory, and of an artifact's plan
constexpr int64_t kNodes = 1'000'000;          // with functions and branches inlined
constexpr int kNesting = 64;                   // of functions and branches, and of JSON
constexpr int kRank = 64;
// Leaves room in 64 bits for an element's size, padding, and sums of many tensors.
constexpr int64_t kElements = int64_t{1} << 48;

// These two throw an UnsupportedError. An extent of 0 doesn't excuse the others, so any product of them is safe.
void check_rank(size_t rank);
void check_extents(std::span<const int64_t> extents);

// The JSON library parses any depth, but copies, compares and prints by recursion.
void check_json_nesting(std::string_view text);

}  // namespace braze::limits
