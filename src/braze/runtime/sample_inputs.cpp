#include "braze/runtime/sample_inputs.h"

#include <algorithm>
#include <optional>
#include <random>

namespace braze {
namespace {

// The smallest axis that an input's values index. For -1: that which values from several inputs index.
std::optional<int64_t> index_limit(const EntryPoint& entry, int input, const SymbolValues& symbols) {
  std::optional<int64_t> limit;
  for (const FaultSite& site : entry.fault_sites) {
    if (site.input == input) limit = std::min(limit.value_or(INT64_MAX), site.extent.evaluate(symbols));
  }
  return limit;
}

template <class T>
Tensor generate(const TensorType& type, const SymbolValues& symbols, const auto& next) {
  Tensor wide(std::is_integral_v<T> ? DType::kI64 : DType::kF64, evaluate(type.shape, symbols));
  std::generate_n(wide.mutable_data<T>(), wide.size(), next);
  return wide.cast(type.dtype);
}

}  // namespace

std::vector<Tensor> sample_inputs(const EntryPoint& entry, const SymbolValues& symbols) {
  std::mt19937_64 random(0);
  std::vector<Tensor> inputs;
  for (int i = 0; i < std::ssize(entry.inputs); ++i) {
    const TensorType& type = entry.inputs[i].type;
    if (is_float(type.dtype)) {
      std::uniform_real_distribution<double> values(-1, 1);
      inputs.push_back(generate<double>(type, symbols, [&] { return values(random); }));
    } else if (const std::optional<int64_t> limit = index_limit(entry, i, symbols)) {
      std::uniform_int_distribution<int64_t> values(0, std::clamp<int64_t>(*limit - 1, 0, highest_integer(type.dtype)));
      inputs.push_back(generate<int64_t>(type, symbols, [&] { return values(random); }));
    } else {
      const int64_t value = index_limit(entry, -1, symbols) == 1 ? 0 : 1;
      inputs.push_back(generate<int64_t>(type, symbols, [&] { return value; }));
    }
  }
  return inputs;
}

}  // namespace braze
