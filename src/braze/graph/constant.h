// The bytes behind a constant. Weights stay in their file, or stay a recipe, until the artifact is written, so a
// compile holds only a few tensors at a time.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "braze/support/tensor.h"

namespace braze {

class Constant;
using ConstantPtr = std::shared_ptr<const Constant>;

class Constant {
 public:
  // Constants up to this size are held in memory, and compared by value.
  static constexpr int64_t kSmallElements = 256;

  // `name` is the tensor's name in the user's model, for messages.
  static ConstantPtr from_tensor(Tensor tensor, std::string name = {});
  // `produce` may be called many times and from any thread. A small constant is produced at once.
  static ConstantPtr deferred(DType dtype, Extents extents, std::function<Tensor()> produce, std::string name = {});

  DType dtype() const { return dtype_; }
  const Extents& extents() const { return extents_; }
  const std::string& name() const { return name_; }
  int64_t size() const { return element_count(extents_); }
  bool is_small() const { return size() <= kSmallElements; }
  Tensor load() const { return produce_(); }

 private:
  Constant() = default;
  DType dtype_ = DType::kF32;
  Extents extents_;
  std::function<Tensor()> produce_;
  std::string name_;
};

}  // namespace braze
