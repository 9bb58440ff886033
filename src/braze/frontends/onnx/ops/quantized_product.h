// Finds the quantized weights of MatMul and Gemm.
#pragma once

#include "braze/frontends/onnx/call.h"

namespace braze::onnx {

// NumPy's matmul. A matrix that DequantizeLinear made of constants stays quantized, through any views and casts.
ValueId multiply(Builder& builder, Call& call, ValueId left, ValueId right);

}  // namespace braze::onnx
