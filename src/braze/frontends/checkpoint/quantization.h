// What a checkpoint's settings say about how its weights are quantized.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "braze/frontends/checkpoint/folder.h"
#include "braze/frontends/checkpoint/refusals.h"

namespace braze::checkpoint {

struct Scheme {
  static constexpr int64_t kWholeChannel = -1;
  int bits = 4;
  int64_t group = kWholeChannel;
  bool is_symmetric = false;
  bool is_reordered = false;  // act-order
};

// The elements that share a scale.
struct Fp8Block {
  int64_t channels = 1;
  int64_t depth = 1;
};

struct Quantization {
  enum class Layout : uint8_t { kGptq, kGptqV2, kAwq, kCompressedTensors };
  Layout layout = Layout::kGptq;
  // kGptq stores each zero point less 1. With this, a 0 has borrowed from the next field of its word.
  bool borrows = false;
  // Files assign these to layers by Python's regular expressions. A layer's shapes tell as much, and run nothing.
  std::vector<Scheme> schemes;  // of integers
  bool fp8 = false;             // whether layers may be in E4M3
  std::optional<Fp8Block> fp8_block;
};

// None for a float checkpoint.
std::optional<Quantization> read_quantization(const Folder& folder, const Json& config, Refusals& refusals);

}  // namespace braze::checkpoint
