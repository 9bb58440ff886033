// Shapes, and positions within them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braze/shape/dim.h"
#include "braze/support/dtype.h"

namespace braze {

using Shape = std::vector<Dim>;

// One expression for each axis of a tensor.
using Index = std::vector<Dim>;

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

// A condition on the symbols that the compiler relied on but could not prove. It is checked for each new shape.
struct ShapeCheck {
  enum class Relation : uint8_t { kEqual, kAtMost };
  Relation relation = Relation::kEqual;
  Dim left;
  Dim right;
  std::string reason;  // what needs it, for the user: "node '/Add' (Add) broadcasts [2, seq] with [2, past]"
};

// A run-time size of a model.
struct SymbolInfo {
  std::string name;
  Bounds bounds{0, kMaxExtent};
  // What set each bound, for the user: "--dim seq=1:128". Empty for a default.
  std::string min_reason;
  std::string max_reason;

  Dim dim() const { return bounds.min == bounds.max ? Dim(bounds.min) : Dim::symbol(name, bounds); }
};

Dim product(std::span<const Dim> dims);
Shape joined(std::span<const Dim> outer, std::span<const Dim> inner);
Shape to_shape(std::span<const int64_t> extents);
std::optional<std::vector<int64_t>> static_extents(std::span<const Dim> shape);
std::vector<int64_t> evaluate(std::span<const Dim> dims, const SymbolValues& symbols);

// Index i for axis i.
Index identity_index(std::span<const Dim> shape);
// Between a position and its row-major offset.
Dim linearize(std::span<const Dim> index, std::span<const Dim> shape);
Index delinearize(Dim offset, std::span<const Dim> shape);
// `map` at the position `index`.
Index compose(std::span<const Dim> map, std::span<const Dim> index);

// base + the sum of strides[i] * index i
struct Affine {
  Dim base;
  std::vector<Dim> strides;
};
// Only if `dim` has that form in the indices below `rank`, and no others.
std::optional<Affine> as_affine(Dim dim, int rank);

// "[batch, 128]" and "f32[batch, 128]"
std::string to_string(std::span<const Dim> dims);
std::string to_string(const TensorType& type);

}  // namespace braze
