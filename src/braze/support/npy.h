// NumPy's .npy files.
#pragma once

#include <string>

#include "braze/support/tensor.h"

namespace braze {

// Versions 1 to 3, in either byte order, and in C's or Fortran's element order.
Tensor read_npy(const std::string& path);

// Atomically, and over no file but an array. The format has no bf16, so that is widened to f32, which is exact.
void write_npy(const std::string& path, const Tensor& tensor);

}  // namespace braze
