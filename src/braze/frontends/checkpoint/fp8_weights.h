// The tensors of FP8 layers, whichever program wrote them.
#pragma once

#include "braze/frontends/checkpoint/quantization.h"
#include "braze/frontends/checkpoint/tensor_store.h"
#include "braze/frontends/quantized_layers.h"

namespace braze::checkpoint {

// Whether the module at `path` has its weight in E4M3.
bool is_fp8(const TensorStore& store, const std::string& path);

// Its weight [channels, depth], with a scale for the tensor, for each channel or for each block.
QuantizedWeight read_fp8_weight(TensorStore& store, const Quantization& quantization, const std::string& path,
                                int64_t channels, int64_t depth, DType dtype);

// Whether a tensor of this name says how to round activations, keys or values. Those stay unrounded.
bool is_activation_scale(std::string_view name);

}  // namespace braze::checkpoint
