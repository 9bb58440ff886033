#include "braze/worker/comparison.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <vector>

#include "braze/runtime/cpu/thread_pool.h"
#include "braze/support/arithmetic.h"
#include "braze/support/tensor.h"

namespace braze::worker {
namespace {

// A sum that cancels is as uncertain as those around it, so errors are also held against the block's typical size.
template <class Wide, class T>
Wide mean_magnitude(std::span<const T> values) {
  constexpr size_t kSamples = 512;
  double sum = 0;
  double count = 0;
  for (size_t i = 0; i < values.size(); i += values.size() / kSamples | 1) {
    const auto value = convert_element<double>(values[i]);
    if (!std::isfinite(value)) continue;
    sum += std::abs(value);
    ++count;
  }
  return count == 0 ? 0 : static_cast<Wide>(sum / count);
}

template <class T, class Agree>
Differences differences_in(std::span<const T> expected, std::span<const T> actual, const Agree& agree) {
  int count = 0;
  for (size_t i = 0; i < expected.size(); ++i) count += agree(expected[i], actual[i]) ? 0 : 1;
  if (count == 0) return {};
  size_t first = 0;
  while (agree(expected[first], actual[first])) ++first;
  return {count, static_cast<int64_t>(first), convert_element<double>(expected[first]),
          convert_element<double>(actual[first])};
}

template <class T>
Differences compare_block(std::span<const T> expected, std::span<const T> actual, double tolerance) {
  if (std::memcmp(expected.data(), actual.data(), expected.size_bytes()) == 0) return {};
  if constexpr (std::is_integral_v<T>) {
    return differences_in(expected, actual, std::equal_to());
  } else {
    using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;
    const auto relative = static_cast<Wide>(tolerance);
    const Wide smallest_step = std::is_same_v<T, f16> ? 0x1p-24F : std::numeric_limits<Wide>::min();
    const Wide absolute = relative * mean_magnitude<Wide>(expected) + smallest_step;
    // Without branches, so that it is vectorised.
    return differences_in(expected, actual, [=](T stored_x, T stored_y) -> bool {
      const auto x = convert_element<Wide>(stored_x);
      const auto y = convert_element<Wide>(stored_y);
      return (std::abs(x - y) < absolute + relative * std::abs(x)) | (x == y) | (std::isnan(x) & std::isnan(y));
    });
  }
}

}  // namespace

// Several units in the last place for the 16-bit types, which candidates may round to on the way. For the wider ones
// it is the order of a long sum that differs.
//
// A kernel may round each dequantized weight twice, or not at all. With a unit roundoff u, those errors are independent
// and about u / 2 of each term, so they are u / 2 of a typical sum whatever K is. A gate multiplies one sum's error by
// another sum, and the worst of 10^8 such products needs about 18 u. Hence 32 u, which f16 has anyway. Against that,
// one wrong group among G moves a sum by sqrt(2 / G) of its typical size, and one wrong nibble in each word by half.
double tolerance_of(DType precision, bool has_quantized_weight) {
  if (precision == DType::kE4M3) return 0x1p-3;  // one unit in the last place
  if (precision == DType::kBF16) return has_quantized_weight ? 0x1p-3 : 0x1p-4;
  if (precision == DType::kF16) return 0x1p-6;
  return precision == DType::kF32 ? 0x1p-10 : 0x1p-30;
}

void Differences::add(const Differences& later, int64_t offset) {
  if (count == 0) *this = {0, offset + later.first, later.expected, later.actual};
  count += later.count;
}

Differences compare(DType dtype, const std::byte* expected, const std::byte* actual, int64_t count, double tolerance) {
  constexpr int64_t kBlockElements = 1 << 15;
  const int64_t blocks = ceil_divide(count, kBlockElements);
  const auto start_of = [&](int64_t block) { return count * block / blocks; };
  std::vector<Differences> found(blocks);
  // Poison is no valid bool.
  visit_dtype(dtype == DType::kBool ? DType::kU8 : dtype, [&]<class T>(T /*tag*/) {
    run_tasks(blocks, [&](int64_t block) {
      const auto part = [&](const std::byte* whole) {
        return std::span(reinterpret_cast<const T*>(whole) + start_of(block), start_of(block + 1) - start_of(block));
      };
      found[block] = compare_block(part(expected), part(actual), tolerance);
    });
  });
  Differences all;
  for (int64_t block = 0; block < blocks; ++block) all.add(found[block], start_of(block));
  return all;
}

}  // namespace braze::worker
