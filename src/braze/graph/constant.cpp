#include "braze/graph/constant.h"

namespace braze {

ConstantPtr Constant::from_tensor(Tensor tensor, std::string name) {
  const std::shared_ptr<Constant> constant(new Constant);
  constant->dtype_ = tensor.dtype();
  constant->extents_ = tensor.extents();
  constant->name_ = std::move(name);
  constant->produce_ = [held = std::move(tensor)] { return held; };
  return constant;
}

ConstantPtr Constant::deferred(DType dtype, Extents extents, std::function<Tensor()> produce, std::string name) {
  if (element_count(extents) <= kSmallElements) return from_tensor(produce(), std::move(name));
  const std::shared_ptr<Constant> constant(new Constant);
  constant->dtype_ = dtype;
  constant->extents_ = std::move(extents);
  constant->name_ = std::move(name);
  constant->produce_ = std::move(produce);
  return constant;
}

}  // namespace braze
