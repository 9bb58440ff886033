#include "braze/frontends/checkpoint/fp8_weights.h"

#include <algorithm>

#include "braze/frontends/codes.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

ConstantPtr without_nans(const ConstantPtr& codes) {
  const auto produce = [codes] {
    Tensor tensor = codes->load();
    const auto is_nan = [](std::byte code) { return (code | std::byte{0x80}) == std::byte{0xFF}; };
    if (std::ranges::count_if(tensor.bytes(), is_nan) > 0) {
      fail("the weight {} holds a NaN. The model is damaged: download or quantize it again.", in_quotes(codes->name()));
    }
    return tensor;
  };
  return Constant::deferred(DType::kU8, codes->extents(), produce, codes->name());
}

}  // namespace

bool is_fp8(const TensorStore& store, const std::string& path) {
  return store.has(path + ".weight") && store.peek(path + ".weight").type_name == "F8_E4M3";
}

QuantizedWeight read_fp8_weight(TensorStore& store, const Quantization& quantization, const std::string& path,
                                int64_t channels, int64_t depth, DType dtype) {
  // Despite its name, the first multiplies too.
  const std::string name = path + (store.has(path + ".weight_scale_inv") ? ".weight_scale_inv" : ".weight_scale");
  const Extents stored = store.peek(name).extents;
  const auto tiles_of = [&](const Fp8Block& block) {
    return Extents{ceil_divide(channels, block.channels), ceil_divide(depth, block.depth)};
  };
  Fp8Block block = quantization.fp8_block.value_or(Fp8Block{1, depth});
  if (tiles_of(block) != stored) {
    if (element_count(stored) == 1) block = {channels, depth};
    if (stored == Extents{channels} || stored == Extents{channels, 1}) block = {1, depth};
  }
  const Extents tiles = tiles_of(block);
  const bool fits = element_count(stored) == element_count(tiles) && tiles[1] == 1;
  const ConstantPtr scales = reshaped(store.take(name, kFloats, fits ? stored : tiles), to_shape(tiles));
  const Shape shape{channels, tiles[1]};
  const Index at = identity_index(shape);
  return {.dtype = dtype,
          .bits = 8,
          .group = block.depth,
          .codes = without_nans(store.take(path + ".weight", std::array{DType::kU8}, {channels, depth})),
          .scales = viewed(scales, shape, {floor_div(at[0], block.channels), at[1]}),
          .is_float = true};
}

bool is_activation_scale(std::string_view name) {
  constexpr std::string_view kEndings[] = {".input_scale", ".activation_scale", ".k_scale",
                                           ".v_scale",     ".q_scale",          ".kv_scale"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

}  // namespace braze::checkpoint
