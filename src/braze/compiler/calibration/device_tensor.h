// A dense, row-major tensor in a device's memory.
#pragma once

#include "braze/runtime/context.h"

namespace braze {

// Copies and parts share the bytes.
struct DeviceTensor {
  DType dtype = DType::kF32;
  Extents extents;
  Memory memory;

  int64_t size() const { return element_count(extents); }
  int64_t byte_size() const { return size() * size_of(dtype); }
  TensorView view() const { return {memory.get(), dtype, extents}; }

  // The elements from `first` on, in another shape.
  DeviceTensor part(int64_t first, Extents shape) const {
    BRAZE_ASSERT(first + element_count(shape) <= size());
    return {dtype, std::move(shape), Memory(memory, memory.get() + first * size_of(dtype))};
  }
  // Of a matrix.
  DeviceTensor rows(int64_t first, int64_t count) const { return part(first * extents[1], {count, extents[1]}); }
};

}  // namespace braze
