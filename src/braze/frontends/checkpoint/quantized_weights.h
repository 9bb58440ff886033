// The tensors of GPTQ, AWQ and compressed-tensors layers, brought to one form with no change of value.
#pragma once

#include <optional>
#include <string>

#include "braze/frontends/checkpoint/quantization.h"
#include "braze/frontends/checkpoint/tensor_store.h"
#include "braze/frontends/quantized_layers.h"

namespace braze::checkpoint {

// The name of the tensor with the codes of the module at `path`. None if the module is stored as floats.
std::optional<std::string> find_codes(const TensorStore& store, const std::string& path);

// The weight [channels, depth] of the module at `path`. It has its scales' type.
QuantizedWeight read_quantized_weight(TensorStore& store, const Quantization& quantization, const std::string& path,
                                      int64_t channels, int64_t depth);

}  // namespace braze::checkpoint
