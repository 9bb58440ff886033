// A checkpoint's tensors by the names of their modules, as transformers has those: "model.layers.3.self_attn.q_proj".
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "braze/frontends/checkpoint/quantization.h"
#include "braze/frontends/checkpoint/tensor_store.h"
#include "braze/frontends/quantized_layers.h"

namespace braze::checkpoint {

// [N, K]
struct Matrix {
  std::variant<ConstantPtr, QuantizedWeight> stored;

  DType dtype() const;
};

// Where a family has its body, "model.", and the layers in that, "layers".
struct Naming {
  std::string_view body = "model.";
  std::string_view layers = "layers";
};

class Weights {
 public:
  // Files may give the body another name, or none. With `avoids_f16`, tensors of that type are read as bf16.
  Weights(TensorStore store, Naming naming, std::optional<Quantization> quantization, bool avoids_f16);

  // The type that most of the layers' matrices have.
  DType dtype() const { return dtype_; }

  bool has(const std::string& name) const { return store_.has(stored(name)); }
  bool is_quantized(const std::string& module) const;
  ConstantPtr floats(const std::string& name, const Extents& extents);
  ConstantPtr bytes(const std::string& name, const Extents& extents);
  Matrix matrix(const std::string& module, int64_t channels, int64_t depth);
  // Null unless it `has_bias`. One that is there all the same must be zeros.
  ConstantPtr bias(const std::string& module, int64_t channels, bool has_bias);

  // The tensors whose names start so change nothing.
  void ignore(const std::string& prefix) { ignored_.push_back(stored(prefix)); }
  // Likewise all but the body and the head, which is how a multimodal model's towers go.
  void ignore_other_parts() { ignores_other_parts_ = true; }
  // The tensors that would have changed the result, had the model used them.
  std::vector<std::string> unused() const;

 private:
  std::string stored(const std::string& name) const;
  DType usual_type() const;
  DType read_as(DType dtype) const { return avoids_f16_ && dtype == DType::kF16 ? DType::kBF16 : dtype; }

  TensorStore store_;
  Naming naming_;
  std::optional<Quantization> quantization_;
  bool avoids_f16_;
  std::string body_;  // in the files
  DType dtype_;
  std::vector<std::string> ignored_;
  bool ignores_other_parts_ = false;
  std::vector<std::string> unwanted_biases_;
};

bool are_equal(const Constant& a, const Constant& b);

}  // namespace braze::checkpoint
