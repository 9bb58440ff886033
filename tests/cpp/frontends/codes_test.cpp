#include "braze/frontends/codes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace braze {
namespace {

Tensor random_words(int64_t rows, int64_t columns) {
  Tensor words(DType::kU32, {rows, columns});
  std::generate_n(words.mutable_data<uint32_t>(), words.size(), std::mt19937(1));
  return words;
}

// These sizes are odd, and large enough to be cut into several runs.

TEST(Codes, RowsComeFromTheirFields) {
  const std::vector<int> order{3, 1, 0, 2};
  constexpr int64_t kRows = 4099;
  constexpr int64_t kColumns = 1031;
  const Tensor words = random_words(kRows / 4 + 1, kColumns);
  const Tensor codes = unpacked_rows(Constant::from_tensor(words), {8, order, 1}, kRows)->load();
  int64_t wrong = 0;
  for (int64_t i = 0; i < codes.size(); i += 7) {
    const int64_t row = i / kColumns;
    const uint32_t word = words.data<uint32_t>()[row / 4 * kColumns + i % kColumns];
    wrong += codes.data<uint8_t>()[i] != ((word >> 8 * order[row % 4]) + 1) % 256;
  }
  EXPECT_EQ(wrong, 0);
}

TEST(Codes, ColumnsOfATransposeSkipThePadding) {
  constexpr int64_t kRows = 4099;
  constexpr int64_t kColumns = 1031;
  const Tensor words = random_words(kColumns / 8 + 1, kRows);
  const Tensor codes = unpacked_columns(transposed(Constant::from_tensor(words)), 4, kColumns)->load();
  ASSERT_EQ(codes.extents(), (Extents{kRows, kColumns}));
  int64_t wrong = 0;
  for (int64_t i = 0; i < codes.size(); i += 7) {
    const int64_t column = i % kColumns;
    const uint32_t word = words.data<uint32_t>()[column / 8 * kRows + i / kColumns];
    wrong += codes.data<uint8_t>()[i] != (word >> 4 * (column % 8)) % 16;
  }
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace braze
