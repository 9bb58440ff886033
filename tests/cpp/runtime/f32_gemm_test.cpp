#include "braze/runtime/cpu/f32_gemm.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

namespace braze {
namespace {

TEST(F32Gemm, MatchesFloat64AndARowAloneHasTheSameBits) {
  std::mt19937 random(0);
  const auto up_to = [&](int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(random); };
  const auto noise = [&](int64_t count) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random); });
    return values;
  };
  for (int round = 0; round < 60; ++round) {
    const int64_t m = up_to(70);
    const int64_t n = up_to(150);
    const int64_t k = up_to(round % 3 == 0 ? 20 : 900);
    const std::vector<float> left = noise(m * k);
    const std::vector<float> right = noise(k * n);
    const Strided<const float> a{left.data(), k, 1};
    const auto b = round % 2 == 0 ? Strided<const float>{right.data(), n, 1} : Strided<const float>{right.data(), 1, k};
    std::vector<float> whole(m * (n + 1), NAN);
    const Strided<float> c{whole.data(), n + 1, 1};
    if (!try_f32_gemm(m, n, k, a, b, c)) GTEST_SKIP() << "needs AVX2";

    for (int64_t row = 0; row < m; ++row) {
      ASSERT_TRUE(std::isnan(*c.at(row, n))) << "it writes past a row";
      for (int64_t column = 0; column < n; ++column) {
        double sum = 0;
        for (int64_t i = 0; i < k; ++i) sum += static_cast<double>(*a.at(row, i)) * *b.at(i, column);
        ASSERT_NEAR(*c.at(row, column), sum, 4e-6 * std::sqrt(k)) << m << " x " << n << " x " << k;
      }
    }
    std::vector<float> last(n);
    try_f32_gemm(1, n, k, a.from(m - 1, 0), b, {last.data(), n, 1});
    EXPECT_TRUE(std::equal(last.begin(), last.end(), c.at(m - 1, 0)));
  }
}

}  // namespace
}  // namespace braze
