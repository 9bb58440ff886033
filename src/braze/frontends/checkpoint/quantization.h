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
  bool needs_zeros = true;
  bool needs_group_indices = false;
};

struct Quantization {
  enum class Layout : uint8_t { kGptq, kGptqV2, kAwq, kCompressedTensors };
  Layout layout = Layout::kGptq;
  // Files assign these to layers by Python's regular expressions. A layer's shapes tell as much, and run nothing.
  std::vector<Scheme> schemes;
};

// None for a float checkpoint.
std::optional<Quantization> read_quantization(const Folder& folder, const Json& config, Refusals& refusals);

}  // namespace braze::checkpoint
