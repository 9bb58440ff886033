#include "braze/frontends/checkpoint/quantized_weights.h"

#include <algorithm>

#include "braze/frontends/codes.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

using Layout = Quantization::Layout;

constexpr DType kWords[] = {DType::kI32, DType::kU32};
constexpr DType kIntegers[] = {DType::kI32, DType::kI64};
constexpr DType kSignedBytes[] = {DType::kI8};

// AWQ's field i holds channel [0, 2, 4, 6, 1, 3, 5, 7][i] of its word. This is the inverse: each channel's field.
const std::vector<int> kAwqFields = {0, 4, 1, 5, 2, 6, 3, 7};

struct Expected {
  std::string name;
  Extents extents;
};

// One layer's tensors, read under one scheme.
class LayerReader {
 public:
  LayerReader(TensorStore& store, const Quantization& quantization, const Scheme& scheme, std::string path,
              int64_t channels, int64_t depth)
      : store_(store),
        layout_(quantization.layout),
        borrows_(quantization.borrows),
        scheme_(scheme),
        path_(std::move(path)),
        channels_(channels),
        depth_(depth),
        group_(scheme.group == Scheme::kWholeChannel ? depth : std::min(scheme.group, depth)),
        groups_(ceil_divide(depth, group_)) {}

  bool fits() const {
    const auto is_there = [&](const Expected& tensor) { return store_.peek(tensor.name).extents == tensor.extents; };
    return is_there(codes()) && is_there(scales()) && (!needs_zeros() || store_.has(zeros().name)) &&
           (!needs_group_indices() || store_.has(group_indices().name));
  }

  bool reads_like(const LayerReader& other) const {
    return scheme_.bits == other.scheme_.bits && group_ == other.group_;
  }

  QuantizedWeight read() const {
    QuantizedWeight weight{.bits = scheme_.bits, .group = group_};
    if (layout_ == Layout::kCompressedTensors) {
      read_compressed_tensors(weight);
    } else {
      read_gptq_or_awq(weight);
    }
    weight.dtype = weight.scales->dtype();
    weight.group_indices = read_group_indices();
    return weight;
  }

 private:
  bool needs_zeros() const { return layout_ != Layout::kCompressedTensors || !scheme_.is_symmetric; }
  bool needs_group_indices() const { return scheme_.is_reordered && scheme_.group != Scheme::kWholeChannel; }
  int64_t words(int64_t count) const { return ceil_divide(count * scheme_.bits, 32); }

  Expected codes() const {
    if (layout_ == Layout::kCompressedTensors) return {path_ + ".weight_packed", {channels_, words(depth_)}};
    if (layout_ == Layout::kAwq) return {path_ + ".qweight", {depth_, words(channels_)}};
    return {path_ + ".qweight", {words(depth_), channels_}};
  }
  Expected scales() const {
    if (layout_ == Layout::kCompressedTensors) return {path_ + ".weight_scale", {channels_, groups_}};
    return {path_ + ".scales", {groups_, channels_}};
  }
  Expected zeros() const {
    if (layout_ == Layout::kCompressedTensors) return {path_ + ".weight_zero_point", {words(channels_), groups_}};
    return {path_ + ".qzeros", {groups_, words(channels_)}};
  }
  Expected group_indices() const {
    return {path_ + (layout_ == Layout::kCompressedTensors ? ".weight_g_idx" : ".g_idx"), {depth_}};
  }

  ConstantPtr take(const Expected& tensor, std::span<const DType> dtypes) const {
    return store_.take(tensor.name, dtypes, tensor.extents);
  }

  // Both store every matrix with its channels last.
  void read_gptq_or_awq(QuantizedWeight& weight) const {
    WordFields fields{.bits = scheme_.bits};
    const ConstantPtr packed = transposed(take(codes(), kWords));
    if (layout_ == Layout::kAwq) {
      fields.order = kAwqFields;
      weight.codes = unpacked_rows(packed, fields, channels_);
    } else {
      weight.codes = unpacked_columns(packed, scheme_.bits, depth_);
    }
    weight.scales = transposed(take(scales(), kFloats));
    const ConstantPtr packed_zeros = take(zeros(), kWords);
    if (layout_ != Layout::kAwq && scheme_.is_symmetric) check_version(packed_zeros->load());
    if (layout_ == Layout::kGptq && borrows_) fields.word_addend = ones();
    if (layout_ == Layout::kGptq && !borrows_) fields.addend = 1;
    weight.zeros = unpacked_rows(transposed(packed_zeros), fields, channels_);
  }

  // A word with 1 in each field.
  uint32_t ones() const { return UINT32_MAX / ((1U << scheme_.bits) - 1); }

  // Symmetric zero points show which version of GPTQ's format they are in, and some files name the other.
  void check_version(const Tensor& words) const {
    const bool is_v1 = layout_ == Layout::kGptq;
    const uint32_t in_other = ones() * ((1U << (scheme_.bits - 1)) - (is_v1 ? 0 : 1));
    const std::span stored(words.data<uint32_t>(), words.size());
    if (!std::ranges::all_of(stored, [&](uint32_t word) { return word == in_other; })) return;
    fail(
        "the settings say that weights are symmetric, but with their checkpoint_format every zero point in {} is off "
        "by one. Set checkpoint_format to \"{}\".",
        in_quotes(zeros().name), is_v1 ? "gptq_v2" : "gptq");
  }

  // Its values are signed and stored plus half their range, zero points too, so they differ as unsigned ones do.
  void read_compressed_tensors(QuantizedWeight& weight) const {
    check_recorded_shape();
    weight.codes = unpacked_columns(take(codes(), kWords), scheme_.bits, depth_);
    weight.scales = take(scales(), kFloats);
    const std::string name = zeros().name;
    if (!needs_zeros() && !store_.has(name)) return;
    // Early versions left the zero points unpacked.
    weight.zeros = store_.peek(name).dtype == DType::kI8
                       ? unsigned_codes(take({name, {channels_, groups_}}, kSignedBytes), scheme_.bits)
                       : unpacked_rows(take(zeros(), kWords), {.bits = scheme_.bits}, channels_);
  }

  void check_recorded_shape() const {
    const std::string name = path_ + ".weight_shape";
    if (!store_.has(name)) return;
    const Tensor shape = take({name, {2}}, kIntegers)->load();
    if (shape.integer_at(0) == channels_ && shape.integer_at(1) == depth_) return;
    fail(
        "the tensor {} gives the shape [{}, {}], but config.json calls for [{}, {}]. Check that they are of one model.",
        in_quotes(name), shape.integer_at(0), shape.integer_at(1), channels_, depth_);
  }

  // Null if the groups are runs in order.
  ConstantPtr read_group_indices() const {
    if (!needs_group_indices() && !store_.has(group_indices().name)) return nullptr;
    ConstantPtr indices = take(group_indices(), kIntegers);
    const Tensor given = indices->load();
    bool is_in_order = true;
    bool is_unset = layout_ == Layout::kCompressedTensors;
    for (int64_t k = 0; k < depth_; ++k) {
      is_in_order &= given.integer_at(k) == k / group_;
      is_unset &= given.integer_at(k) == -1;
    }
    return is_in_order || is_unset ? nullptr : indices;
  }

  TensorStore& store_;
  Layout layout_;
  bool borrows_;
  Scheme scheme_;
  std::string path_;
  int64_t channels_;
  int64_t depth_;
  int64_t group_;
  int64_t groups_;
};

}  // namespace

std::optional<std::string> find_codes(const TensorStore& store, const std::string& path) {
  for (const char* suffix : {".qweight", ".weight_packed"}) {
    if (store.has(path + suffix)) return path + suffix;
  }
  return std::nullopt;
}

QuantizedWeight read_quantized_weight(TensorStore& store, const Quantization& quantization, const std::string& path,
                                      int64_t channels, int64_t depth) {
  const auto reader_for = [&](const Scheme& scheme) {
    return LayerReader(store, quantization, scheme, path, channels, depth);
  };
  std::optional<LayerReader> chosen;
  for (const Scheme& scheme : quantization.schemes) {
    const LayerReader reader = reader_for(scheme);
    if (!reader.fits()) continue;
    if (chosen && !chosen->reads_like(reader)) {
      unsupported(
          "the shapes of {} fit two group sizes of quantization_config, which is not supported. Quantize the "
          "model with one of them.",
          in_quotes(path));
    }
    if (!chosen) chosen.emplace(reader);
  }
  // If none fits, reading it by the first says what is wrong.
  return (chosen ? *chosen : reader_for(quantization.schemes.front())).read();
}

}  // namespace braze::checkpoint
