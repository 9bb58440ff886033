// Finds where an artifact departs from the model that it was compiled from. docs/debugging.md is the manual.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "braze/compiler/compiler.h"
#include "braze/runtime/model.h"

namespace braze {

// How a stored tensor differs from the model's values.
struct Difference {
  // Of floats: the norm of the difference over the model's norm, where both are finite. Else the share that differ.
  double error = 0;
  // Of floats: the same for the worst row of the last axis, over the model's norm of that row or of a typical one,
  // whichever is larger. Many good rows would hide a bad one in `error`.
  double row_error = 0;
  // Elements that are not finite in the artifact, and are something else in the model.
  int64_t nans = 0;
  int64_t positive_infinities = 0;
  int64_t negative_infinities = 0;

  int64_t non_finite() const { return nans + positive_infinities + negative_infinities; }
  bool exceeds(double tolerance) const { return !(error <= tolerance) || non_finite() > 0; }
};

// A tensor that the artifact stores.
struct TensorComparison {
  int launch = 0;      // the last to write it, in the bucket that ran
  std::string output;  // its name, if it is one
  std::string node;    // whose result it is
  DType dtype = DType::kF32;
  Extents extents;
  std::optional<Difference> difference;  // none if the model has no such value
};

struct NumericalFault {
  enum class Kind : uint8_t {
    kDeparture,
    kDrift,             // no node errs by more than its types explain, and yet an output is not close
    kOverflow,          // the model's value is too large for f16
    kNonFinite,         // a NaN or an Inf with no such cause
    kNonFiniteInModel,  // the model gives it too
  };
  Kind kind = Kind::kDeparture;
  std::string node;
  std::string op_type;
  std::optional<size_t> tensor;    // where it first shows, in Comparison::tensors
  std::vector<std::string> fused;  // the nodes that are computed together with it
  double magnitude = 0;            // the node's largest in the model
  std::string keep_f32;            // a value for --keep-f32; empty if that can't help
  std::string flags;               // the same as it is typed in a shell, with any flag that it needs
};

std::string_view name_of(NumericalFault::Kind kind);

struct Comparison {
  double tolerance = 0;                   // the error of an output that is close
  std::string tolerance_basis;            // "f16", "int4 weights"; empty if it was given
  std::vector<TensorComparison> tensors;  // in the order that they are written
  std::optional<NumericalFault> fault;    // the first NaN or Inf, or else the first departure. None if they agree

  // The one that is furthest from the tolerance. Null if there is no output.
  const TensorComparison* worst_output() const;
  // How far off that is, and then the fault or that there is none.
  std::string summary() const;
  std::string to_text() const;
  std::string to_json() const;
};

struct CompareOptions {
  std::optional<double> tolerance;  // none: by the artifact's types
  Reporter reporter;
};

// Runs both on `inputs`, which are in the artifact's order. Fails if the artifact is not of that model.
Comparison compare(const ModelSource& source, const Model& artifact, std::span<const Tensor> inputs,
                   const CompareOptions& options = {});

// Fails unless both are language models, or neither is. checkpoint.h compares those.
void require_comparable(const ModelSource& source, const Model& artifact);

}  // namespace braze
