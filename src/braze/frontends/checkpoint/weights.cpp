#include "braze/frontends/checkpoint/weights.h"

#include <algorithm>

#include "braze/frontends/checkpoint/fp8_weights.h"
#include "braze/frontends/checkpoint/import.h"
#include "braze/frontends/checkpoint/quantized_weights.h"
#include "braze/frontends/codes.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

// How multimodal checkpoints hold their text model.
constexpr std::string_view kTextModel = "language_model.";

// Older checkpoints hold RoPE's frequencies and tables, and ranges of positions. transformers computes those again too.
bool is_computed_buffer(std::string_view name) {
  constexpr std::string_view kEndings[] = {"rotary_emb.inv_freq", "rotary_emb.original_inv_freq",
                                           "rotary_emb.cos_cached", "rotary_emb.sin_cached", "embeddings.position_ids"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

bool is_all_zero(const Constant& constant) {
  const Tensor tensor = constant.load();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.double_at(i) != 0) return false;
  }
  return true;
}

std::string find_body(const TensorStore& store, Naming naming) {
  std::string body(naming.body);
  const std::string text(kTextModel);
  for (const std::string& prefix : {body, body + text, text + body, text, std::string()}) {
    if (!store.names_from(fmt::format("{}{}.", prefix, naming.layers)).empty()) return prefix;
  }
  return body;
}

}  // namespace

DType Matrix::dtype() const {
  const auto* floats = std::get_if<ConstantPtr>(&stored);
  return floats != nullptr ? (*floats)->dtype() : std::get<QuantizedWeight>(stored).dtype;
}

Weights::Weights(TensorStore store, Naming naming, std::optional<Quantization> quantization, bool avoids_f16)
    : store_(std::move(store)),
      naming_(naming),
      quantization_(std::move(quantization)),
      avoids_f16_(avoids_f16),
      body_(find_body(store_, naming)),
      dtype_(usual_type()) {}

// An integer layer has its scales' type. FP8's scales are often f32 whatever the model's, so there the norms decide.
DType Weights::usual_type() const {
  const bool counts_vectors = quantization_ && quantization_->fp8;
  std::map<DType, int64_t> counts{{DType::kF32, 0}};
  for (const std::string& name : store_.names_from(fmt::format("{}{}.", body_, naming_.layers))) {
    const auto& [type_name, dtype, extents, bytes] = store_.peek(name);
    const bool counts_it = counts_vectors ? name.ends_with(".weight") : extents.size() == 2 || extents.size() == 3;
    if (counts_it && dtype && std::ranges::count(kFloats, *dtype) > 0) ++counts[read_as(*dtype)];
  }
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

std::string Weights::stored(const std::string& name) const {
  if (name.starts_with(naming_.body)) return body_ + name.substr(naming_.body.size());
  const std::string within = std::string(kTextModel) + name;
  return body_.starts_with(kTextModel) && !store_.names_from(within).empty() ? within : name;
}

bool Weights::is_quantized(const std::string& module) const {
  const std::optional<std::string> codes = find_codes(store_, stored(module));
  if (codes && (!quantization_ || quantization_->schemes.empty())) {
    fail("the tensor {} is quantized, but config.json has no quantization_config to say how. Download it again.",
         in_quotes(*codes));
  }
  return codes || (quantization_ && quantization_->fp8 && is_fp8(store_, stored(module)));
}

ConstantPtr Weights::floats(const std::string& name, const Extents& extents) {
  const ConstantPtr tensor = store_.take(stored(name), kFloats, extents);
  return converted(tensor, read_as(tensor->dtype()));
}

ConstantPtr Weights::bytes(const std::string& name, const Extents& extents) {
  return store_.take(stored(name), std::array{DType::kU8}, extents);
}

Matrix Weights::matrix(const std::string& module, int64_t channels, int64_t depth) {
  if (!is_quantized(module)) return {floats(module + ".weight", {channels, depth})};
  if (is_fp8(store_, stored(module)))
    return {read_fp8_weight(store_, *quantization_, stored(module), channels, depth, dtype_)};
  QuantizedWeight weight = read_quantized_weight(store_, *quantization_, stored(module), channels, depth);
  weight.dtype = read_as(weight.dtype);
  return {weight};
}

ConstantPtr Weights::bias(const std::string& module, int64_t channels, bool has_bias) {
  const std::string name = module + ".bias";
  if (has_bias) return floats(name, {channels});
  // AutoGPTQ gives every layer one, of zeros.
  if (has(name) && !is_all_zero(*floats(name, {channels}))) unwanted_biases_.push_back(stored(name));
  return nullptr;
}

std::vector<std::string> Weights::unused() const {
  std::vector<std::string> names = unwanted_biases_;
  for (std::string& name : store_.left_over()) {
    const auto is_under = [&](const std::string& prefix) { return name.starts_with(prefix); };
    const bool is_other_part = ignores_other_parts_ && !is_under(stored(kHeadNode)) &&
                               (!is_under(body_) || body_.find(kTextModel) == std::string::npos) &&
                               !is_under(fmt::format("{}{}.", body_, naming_.layers));
    const bool is_for_fp8_activations = quantization_ && quantization_->fp8 && is_activation_scale(name);
    if (is_computed_buffer(name) || is_other_part || is_for_fp8_activations || std::ranges::any_of(ignored_, is_under))
      continue;
    names.push_back(std::move(name));
  }
  return names;
}

bool are_equal(const Constant& a, const Constant& b) {
  return a.dtype() == b.dtype() && a.extents() == b.extents() && std::ranges::equal(a.load().bytes(), b.load().bytes());
}

}  // namespace braze::checkpoint
