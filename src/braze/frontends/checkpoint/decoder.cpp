#include "braze/frontends/checkpoint/decoder.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "braze/graph/composite.h"

namespace braze::checkpoint {
namespace {

using enum Function;

constexpr int64_t kPrefillChunk = 2048;
constexpr int64_t kHeadRows = 256;

// The type that most of the layers' matrices have. Any other is multiplied in its own type, so no weight is rounded.
DType activation_type(const DecoderWeights& weights) {
  std::map<DType, int64_t> counts;
  for (const LayerWeights& layer : weights.layers) {
    for (const Linear* linear :
         {&layer.query, &layer.key, &layer.value, &layer.output, &layer.gate, &layer.up, &layer.down}) {
      ++counts[linear->dtype()];
    }
  }
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

// The tokens of one run. Activations have a row for each, and one of the two counts is 1.
struct Step {
  Dim sequences;
  Dim tokens;  // of each sequence
  ValueId places = 0;
  ValueId cos = 0;  // f32 [rows, 1, head size]
  ValueId sin = 0;  // the same, negated in its first half

  Dim rows() const { return sequences * tokens; }
};

class DecoderBuilder {
 public:
  DecoderBuilder(const DecoderConfig& config, const DecoderWeights& weights, DecoderLimits limits,
                 std::optional<DType> hidden_type)
      : config_(config),
        weights_(weights),
        limits_(limits),
        dtype_(activation_type(weights)),
        hidden_type_(hidden_type.value_or(dtype_)) {}

  Module build() && {
    add_prefill();
    add_decode();
    add_head();
    return std::move(module_);
  }

 private:
  void add_prefill() {
    module_.entries.push_back({.name = "prefill"});
    const Dim tokens =
        symbol("tokens", std::min(kPrefillChunk, limits_.context),
               limits_.context < kPrefillChunk ? fmt::format("it was compiled with --max-context {}", limits_.context)
                                               : "a longer prompt is run in chunks");
    const ValueId ids = input("ids", {DType::kI32, {tokens}}, {"tokens"});
    const ValueId places = input("places", {DType::kI32, {1, 2}}, {"", ""});
    output("hidden", stored_as(builder_, layers(ids, {1, tokens, places}), hidden_type_));
  }

  void add_decode() {
    module_.entries.push_back({.name = "decode"});
    const Dim batch =
        symbol("batch", limits_.sequences, fmt::format("it was compiled with --max-sequences {}", limits_.sequences));
    const ValueId ids = input("ids", {DType::kI32, {batch}}, {"batch"});
    const ValueId places = input("places", {DType::kI32, {batch, 2}}, {"batch", ""});
    output("logits", logits(layers(ids, {batch, 1, places})));
  }

  void add_head() {
    module_.entries.push_back({.name = "head"});
    const Dim rows = symbol("rows", kHeadRows, "more rows are run in chunks");
    output("logits", logits(input("hidden", {hidden_type_, {rows, config_.width}}, {"rows", ""})));
  }

  ValueId layers(ValueId ids, Step step) {
    add_angles(step);
    enter(weights_.embedding.path, "Embedding");
    const ValueId table = constant(std::get<ConstantPtr>(weights_.embedding.weight));
    ValueId x = builder_.take(table, ids, 0, NegativeIndex::kError);
    for (size_t index = 0; index < weights_.layers.size(); ++index) {
      const LayerWeights& layer = weights_.layers[index];
      x = add_residual(layer, x, attention(index, normalize(layer.attention_norm, x), step));
      x = add_residual(layer, x, mlp(layer, normalize(layer.mlp_norm, x)));
    }
    return x;
  }

  ValueId logits(ValueId hidden) {
    const ValueId x = normalize(weights_.final_norm, hidden, weights_.head.dtype());
    return stored_as(builder_, project(weights_.head, x), DType::kF32);
  }

  ValueId add_residual(const LayerWeights& layer, ValueId x, ValueId update) {
    enter(layer.path, "DecoderLayer");
    return stored_as(builder_, builder_.apply(kAdd, {x, update}), dtype_);
  }

  ValueId attention(size_t index, ValueId x, const Step& step) {
    const LayerWeights& layer = weights_.layers[index];
    const auto heads_of = [&](const Linear& projection, int64_t heads, const std::optional<Norm>& norm) {
      const ValueId split = builder_.reshape(linear(projection, x), {step.rows(), heads, config_.head_size});
      return norm ? normalize(*norm, split) : split;
    };
    const ValueId q = heads_of(layer.query, config_.heads, layer.query_norm);
    const ValueId k = heads_of(layer.key, config_.kv_heads, layer.key_norm);
    const ValueId v = heads_of(layer.value, config_.kv_heads, std::nullopt);

    enter(layer.path + ".self_attn", "Attention");
    const auto by_head = [&](ValueId rows) {
      const Shape shape{step.sequences, step.tokens, builder_.shape(rows)[1], config_.head_size};
      return builder_.move_axis(builder_.reshape(rows, shape), 2, 1);
    };
    const int64_t window = config_.windows[index];
    const CacheSpec cache{
        .index = static_cast<int>(index),
        .sequences = limits_.sequences,
        .capacity = limits_.context,
        .window = window < limits_.context ? window : 0,
        .scale = 1 / std::sqrt(static_cast<double>(config_.head_size)),
    };
    const ValueId queries = by_head(rotate(q, step));
    const ValueId keys = by_head(rotate(k, step));
    const ValueId mixed = builder_.cached_attention(cache, queries, keys, by_head(v), step.places);
    const Shape joined{step.rows(), config_.heads * config_.head_size};
    return linear(layer.output, builder_.reshape(builder_.move_axis(mixed, 1, 2), joined));
  }

  ValueId mlp(const LayerWeights& layer, ValueId x) {
    const ValueId gate = linear(layer.gate, x);
    const ValueId up = linear(layer.up, x);
    enter(layer.path + ".mlp", "MLP");
    const ValueId silu = builder_.apply(kMul, {gate, builder_.apply(kSigmoid, {gate})});
    return linear(layer.down, builder_.apply(kMul, {silu, up}));
  }

  // Negated frequencies leave the cosines as they are, and give the sines the sign that a rotation needs.
  void add_angles(Step& step) {
    enter("model.rotary_emb", "RotaryEmbedding");
    const Shape column{step.rows(), 1, 1};
    const Dim row = identity_index(column)[0];
    const bool is_one_sequence = step.sequences == 1;
    ValueId positions = builder_.view(step.places, column, {is_one_sequence ? 0 : row, 1});
    if (step.tokens != 1) positions = builder_.apply(kAdd, {positions, builder_.iota(DType::kI32, column, row)});

    std::vector<double> signed_frequencies;
    for (const double sign : {-1, 1}) {
      for (const float frequency : config_.rope.frequencies) signed_frequencies.push_back(sign * frequency);
    }
    const ValueId frequencies =
        builder_.constant(Tensor::from_doubles(DType::kF32, {config_.head_size}, signed_frequencies));
    const ValueId angles = builder_.apply(kMul, {builder_.cast(positions, DType::kF32), frequencies});
    const auto wave = [&](Function function) {
      const ValueId unit = builder_.apply(function, {angles});
      if (config_.rope.magnitude == 1) return unit;
      return builder_.apply(kMul, {unit, builder_.scalar(DType::kF32, config_.rope.magnitude)});
    };
    step.cos = wave(kCos);
    step.sin = wave(kSin);
  }

  // x is [rows, heads, head size].
  ValueId rotate(ValueId x, const Step& step) {
    const Shape shape = builder_.shape(x);
    const Shape halves{shape[0], shape[1], 2, config_.head_size / 2};
    Index other_half = identity_index(halves);
    other_half[2] = 1 - other_half[2];
    const ValueId swapped = builder_.reshape(builder_.view(builder_.reshape(x, halves), halves, other_half), shape);
    const ValueId along = builder_.apply(kMul, {x, step.cos});
    const ValueId across = builder_.apply(kMul, {swapped, step.sin});
    return stored_as(builder_, builder_.apply(kAdd, {along, across}), dtype_);
  }

  ValueId normalize(const Norm& norm, ValueId x, std::optional<DType> result = std::nullopt) {
    enter(norm.path, "RMSNorm");
    const ValueId unit = rms_norm(builder_, x, builder_.rank(x) - 1, config_.norm_epsilon).value;
    return stored_as(builder_, builder_.apply(kMul, {unit, constant(norm.gain)}), result.value_or(dtype_));
  }

  ValueId linear(const Linear& layer, ValueId x) { return builder_.cast(project(layer, x), dtype_); }

  // In the layer's own type.
  ValueId project(const Linear& layer, ValueId x) {
    enter(layer.path, "Linear");
    x = stored_as(builder_, x, layer.dtype());
    const auto* matrix = std::get_if<ConstantPtr>(&layer.weight);
    ValueId y = matrix != nullptr
                    ? builder_.matmul(x, builder_.move_axis(constant(*matrix), 0, 1))
                    : quantized_.multiply(x, layer.path, [&] { return std::get<QuantizedWeight>(layer.weight); });
    if (layer.bias) y = builder_.apply(kAdd, {y, constant(layer.bias)});
    return stored_as(builder_, y, layer.dtype());
  }

  // One node for each tensor, however many entry points read it.
  ValueId constant(const ConstantPtr& data) {
    const auto [entry, is_new] = constants_.try_emplace(data.get());
    if (is_new) entry->second = builder_.constant(data);
    return entry->second;
  }

  // Charges the nodes that follow to the module at `path`.
  void enter(const std::string& path, std::string_view kind) {
    std::vector<SourceNode>& sources = module_.graph.sources;
    const auto [entry, is_new] = sources_.try_emplace(path, static_cast<int32_t>(sources.size()));
    if (is_new) sources.push_back({.name = path, .op_type = std::string(kind), .scope = path});
    builder_.set_origins({entry->second});
  }

  Dim symbol(std::string name, int64_t highest, std::string reason) {
    module_.graph.symbols.push_back({std::move(name), {1, highest}, "a run needs a token", std::move(reason)});
    return module_.graph.symbols.back().dim();
  }

  // These two add a port to the latest entry point.
  ValueId input(std::string name, TensorType type, std::vector<std::string> axis_names) {
    module_.entries.back().inputs.push_back(static_cast<int>(module_.graph.inputs.size()));
    builder_.set_origins({});
    return builder_.input(std::move(name), std::move(type), std::move(axis_names));
  }
  void output(std::string name, ValueId value) {
    module_.entries.back().outputs.push_back(static_cast<int>(module_.graph.outputs.size()));
    builder_.output(std::move(name), value);
  }

  const DecoderConfig& config_;
  const DecoderWeights& weights_;
  DecoderLimits limits_;
  DType dtype_;  // of the activations
  DType hidden_type_;
  Module module_;
  Builder builder_{module_.graph};
  QuantizedLayers quantized_{builder_};
  std::map<const Constant*, ValueId> constants_;
  std::map<std::string, int32_t> sources_;
};

}  // namespace

Module build_decoder(const DecoderConfig& config, const DecoderWeights& weights, DecoderLimits limits,
                     std::optional<DType> hidden_type) {
  return DecoderBuilder(config, weights, limits, hidden_type).build();
}

}  // namespace braze::checkpoint
