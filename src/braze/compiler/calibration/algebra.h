// The operations on f32 matrices that rounding needs, as small graphs that are compiled once for all sizes.
#pragma once

#include "braze/compiler/calibration/local_device.h"
#include "braze/graph/builder.h"

namespace braze {

// No extent may be 0, and no result may overlap an operand.
class Algebra {
 public:
  explicit Algebra(LocalDevice& device);

  LocalDevice& device() const { return device_; }

  // A B
  void multiply(const DeviceTensor& a, const DeviceTensor& b, const DeviceTensor& result);
  // A B^T
  DeviceTensor times_transpose(const DeviceTensor& a, const DeviceTensor& b);
  // C - S^T B, where S is as many columns of A as C has rows, and starts as far in as A has rows.
  void subtract_earlier(const DeviceTensor& c, const DeviceTensor& a, const DeviceTensor& b,
                        const DeviceTensor& result);
  // C + S B, where S is the last columns of A.
  void add_later(const DeviceTensor& c, const DeviceTensor& a, const DeviceTensor& b, const DeviceTensor& result);
  // Row i of the result is column `indices[i]` of A. The indices are i32.
  void take_columns(const DeviceTensor& a, const DeviceTensor& indices, const DeviceTensor& result);
  DeviceTensor take_columns(const DeviceTensor& a, const DeviceTensor& indices);

  // These two are on the host.
  Tensor diagonal(const DeviceTensor& a);
  Tensor column_squares(const DeviceTensor& a);

 private:
  LocalDevice& device_;
  DeviceFunction multiply_;
  DeviceFunction times_transpose_;
  DeviceFunction subtract_earlier_;
  DeviceFunction add_later_;
  DeviceFunction take_columns_;
  DeviceFunction diagonal_;
  DeviceFunction column_squares_;
};

// A graph whose extents are all symbols, of 1 or more.
class SymbolicGraph {
 public:
  SymbolicGraph() = default;
  SymbolicGraph(const SymbolicGraph&) = delete;
  SymbolicGraph& operator=(const SymbolicGraph&) = delete;

  Builder& builder() { return builder_; }
  ValueId input(std::initializer_list<const char*> symbols, DType dtype = DType::kF32);
  ValueId transposed(ValueId matrix) { return builder_.move_axis(matrix, 0, 1); }
  Graph finish(std::initializer_list<ValueId> outputs);

 private:
  Graph graph_;
  Builder builder_{graph_};
};

}  // namespace braze
