#include "braze/shape/shape.h"

#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze {

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Shape joined(std::span<const Dim> outer, std::span<const Dim> inner) {
  Shape shape(outer.begin(), outer.end());
  shape.insert(shape.end(), inner.begin(), inner.end());
  return shape;
}

Shape to_shape(std::span<const int64_t> extents) { return {extents.begin(), extents.end()}; }

std::optional<std::vector<int64_t>> static_extents(std::span<const Dim> shape) {
  std::vector<int64_t> extents;
  for (const Dim& dim : shape) {
    if (!dim.is_constant()) return std::nullopt;
    extents.push_back(dim.value());
  }
  return extents;
}

std::vector<int64_t> evaluate(std::span<const Dim> dims, const SymbolValues& symbols) {
  std::vector<int64_t> values;
  for (const Dim& dim : dims) values.push_back(dim.evaluate(symbols));
  return values;
}

Index identity_index(std::span<const Dim> shape) {
  Index index;
  for (const Dim& extent : shape) index.push_back(Dim::index(static_cast<int>(index.size()), extent));
  return index;
}

Dim linearize(std::span<const Dim> index, std::span<const Dim> shape) {
  BRAZE_ASSERT(index.size() == shape.size());
  Dim offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return offset;
}

Index delinearize(Dim offset, std::span<const Dim> shape) {
  Index index(shape.size());
  size_t first = 0;  // the outermost axis that varies needs no remainder
  while (first < shape.size() && shape[first] == 1) ++first;
  for (size_t axis = shape.size(); axis-- > first;) {
    index[axis] = axis == first ? offset : mod(offset, shape[axis]);
    offset = floor_div(offset, shape[axis]);
  }
  return index;
}

Index compose(std::span<const Dim> map, std::span<const Dim> index) {
  Index result;
  for (const Dim& dim : map) result.push_back(substitute_indices(dim, index));
  return result;
}

std::optional<Affine> as_affine(Dim dim, int rank) {
  Affine affine{dim.offset(), std::vector<Dim>(static_cast<size_t>(rank))};
  for (const Term& term : dim.terms()) {
    Term stride{term.coefficient, {}};
    Dim* total = &affine.base;
    for (const Atom* atom : term.atoms) {
      if (!atom->has_index) {
        stride.atoms.push_back(atom);
      } else if (atom->kind == AtomKind::kIndex && atom->id < rank && total == &affine.base) {
        total = &affine.strides[static_cast<size_t>(atom->id)];
      } else {
        return std::nullopt;
      }
    }
    *total = *total + to_dim(stride);
  }
  return affine;
}

std::string to_string(std::span<const Dim> dims) { return "[" + join(dims) + "]"; }
std::string to_string(const TensorType& type) { return std::string(name_of(type.dtype)) + to_string(type.shape); }

}  // namespace braze
