// ONNX's element types and tensors, as Braze's.
#pragma once

#include <cstdint>
#include <string_view>

#include "braze/graph/constant.h"

namespace braze::proto {
class TensorProto;
}

namespace braze::onnx {

class Model;

// For a TensorProto::DataType. Throws an UnsupportedError for one that Braze lacks.
DType import_dtype(int64_t data_type);

// Checks the size of the data now, and reads it only when the constant is loaded. The constant outlives `model`.
// INT4 and UINT4 are widened to i8 and u8. Messages call it `name`.
ConstantPtr import_tensor(Model& model, const proto::TensorProto& tensor, std::string_view name);

}  // namespace braze::onnx
