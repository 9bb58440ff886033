#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "braze/shape/shape.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

class DimTest : public testing::Test {
 protected:
  const Dim batch = Dim::symbol("batch");
  const Dim seq = Dim::symbol("seq", {0, 512});
  const Dim past = Dim::symbol("past");
};

TEST_F(DimTest, EqualPolynomialsAreIdentical) {
  EXPECT_EQ((batch + 1) * (seq + 2), seq * batch + 2 * batch + seq + 2);
  EXPECT_EQ(batch - batch, 0);
  EXPECT_EQ((2 * batch * seq - past + 3).str(), "2*batch*seq - past + 3");
}

TEST_F(DimTest, DividesExactlyBySymbols) {
  EXPECT_EQ(floor_div(batch * (past + seq), batch), past + seq);
  EXPECT_EQ(floor_div(batch * (past + seq) * 64, past + seq), batch * 64);
  EXPECT_EQ(exact_div(batch + 1, batch), std::nullopt);
}

TEST_F(DimTest, BoundsSettleMinAndMax) {
  EXPECT_EQ(min(seq, 512), seq);
  EXPECT_EQ(min(batch, INT64_MAX), batch);
  EXPECT_EQ(max(batch, INT64_MIN), batch);
  EXPECT_EQ(min(past + seq, past), past);
  EXPECT_EQ(min(batch, 512).str(), "min(batch, 512)");
  EXPECT_TRUE(provably_le(floor_div(batch, 2), batch));
  EXPECT_FALSE(provably_le(batch, seq));
}

TEST_F(DimTest, ReshapesCancel) {
  for (const Shape& shape : {Shape{batch, seq, 12, 64}, Shape{batch, 12, past + seq, 64}, Shape{batch, seq, past}}) {
    const Index index = identity_index(shape);
    EXPECT_EQ(delinearize(linearize(index, shape), shape), index);
    const Dim offset = Dim::index(0, product(shape));
    EXPECT_EQ(linearize(delinearize(offset, shape), shape), offset);
  }
}

TEST_F(DimTest, SplittingHeadsGivesStrides) {
  const Index at = identity_index(Shape{batch, seq, 12, 64});
  const Index merged = delinearize(linearize(at, Shape{batch, seq, 12, 64}), Shape{batch * seq, 768});
  EXPECT_EQ(merged, (Index{at[0] * seq + at[1], at[2] * 64 + at[3]}));
}

TEST_F(DimTest, OverflowIsAnError) {
  EXPECT_THROW((batch * batch * batch).evaluate({{"batch", kMaxExtent}}), Error);
  EXPECT_THROW(batch * INT64_MAX * 2, Error);
}

// A Dim, beside the same expression computed with no simplification.
struct Sample {
  Dim dim;
  std::function<int64_t(const SymbolValues&, std::span<const int64_t>)> plain;
};

class RandomExpressions {
 public:
  explicit RandomExpressions(unsigned seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random_); }

  Sample any(int depth) {
    if (depth == 0) return between(0, 1) == 0 ? index() : between(0, 1) == 0 ? positive(0) : number(between(-4, 8));
    const Sample a = any(depth - 1);
    const auto kind = between(0, 8);
    const Sample b = kind >= 4 ? positive(1) : any(static_cast<int>(between(0, depth - 1)));
    switch (kind) {
      case 0:
        return combine(a.dim + b.dim, a, b, std::plus());
      case 1:
        return combine(a.dim - b.dim, a, b, std::minus());
      case 2:
        return combine(min(a.dim, b.dim), a, b, [](int64_t x, int64_t y) { return std::min(x, y); });
      case 3:
        return combine(max(a.dim, b.dim), a, b, [](int64_t x, int64_t y) { return std::max(x, y); });
      case 4:
      case 5:
        return combine(a.dim * b.dim, a, b, std::multiplies());
      case 6:
        return combine(mod(a.dim, b.dim), a, b, floor_remainder);
      default:
        return combine(floor_div(a.dim, b.dim), a, b, floor_divide);
    }
  }

  const Shape extents{Dim::symbol("a", {0, 9}), 4, Dim::symbol("b", {0, 1000}) * 2};

 private:
  template <class Operation>
  static Sample combine(Dim dim, const Sample& a, const Sample& b, Operation operation) {
    return {dim, [=](const auto& s, auto i) { return operation(a.plain(s, i), b.plain(s, i)); }};
  }
  static Sample number(int64_t value) {
    return {value, [=](const auto&, auto) { return value; }};
  }
  Sample index() {
    const auto axis = static_cast<size_t>(between(0, 2));
    return {identity_index(extents)[axis], [=](const auto&, auto indices) { return indices[axis]; }};
  }
  Sample positive(int depth) {
    if (depth > 0 && between(0, 2) == 0) {
      const Sample a = positive(0);
      const Sample b = positive(0);
      return between(0, 1) == 0 ? combine(a.dim * b.dim, a, b, std::multiplies())
                                : combine(a.dim + b.dim, a, b, std::plus());
    }
    if (between(0, 1) == 0) return number(int64_t{1} << between(0, 3));
    if (between(0, 1) == 0) return {extents[0], [](const auto& symbols, auto) { return symbols.at("a"); }};
    return {extents[2], [](const auto& symbols, auto) { return symbols.at("b") * 2; }};
  }

  std::mt19937 random_;
};

TEST(DimProperty, SimplifyingKeepsValuesAndProofsHold) {
  RandomExpressions random(1);
  for (int round = 0; round < 3000; ++round) {
    const Sample x = random.any(4);
    const Sample y = random.any(2);
    const bool ordered = provably_le(x.dim, y.dim);
    for (int point = 0; point < 8; ++point) {
      const SymbolValues symbols{{"a", random.between(1, 9)}, {"b", random.between(1, 6)}};
      std::vector<int64_t> at = evaluate(random.extents, symbols);
      for (int64_t& position : at) position = random.between(0, position - 1);
      const int64_t value = x.plain(symbols, at);
      ASSERT_EQ(x.dim.evaluate(symbols, at), value) << x.dim.str();
      ASSERT_TRUE(x.dim.bounds().min <= value && value <= x.dim.bounds().max) << x.dim.str();
      ASSERT_TRUE(!ordered || value <= y.plain(symbols, at)) << x.dim.str() << " <= " << y.dim.str();
    }
  }
}

}  // namespace
}  // namespace braze
