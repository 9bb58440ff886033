// What the fuzzers share. Each only parses: none loads or runs the code in its input.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace braze::fuzz {

// Each fuzzer defines these two. `mutate` may return its input unchanged, and libFuzzer's own mutations then apply.
void parse(std::string_view input);
std::string mutate(std::string input, uint32_t seed);

// A refusal is a right answer. An InternalError, or an exception that isn't Braze's, is a find.
void may_refuse(const std::function<void()>& work);

// The path of a file in memory, which holds `contents` until the next call.
std::string as_file(std::string_view contents);

// A number at which arithmetic tends to break, or a small one.
int64_t edge_number(uint32_t choice);

// For formats that hold text: half the time, replaces one decimal number by an edge_number.
std::string with_a_number_changed(std::string text, uint32_t seed);

}  // namespace braze::fuzz
