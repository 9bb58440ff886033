#include "braze/frontends/codes.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "braze/graph/evaluate.h"
#include "braze/support/arithmetic.h"
#include "braze/support/parallel.h"

namespace braze {
namespace {

static_assert(std::endian::native == std::endian::little, "codes are handled a word at a time");

// Calls `task` with runs of 0 to count - 1, on all cores if the `weight` elements of each item make that worthwhile.
void for_each_run(int64_t count, int64_t weight, const BlockTask& task) {
  constexpr int64_t kRunElements = int64_t{1} << 22;
  const int64_t length = std::max<int64_t>(1, kRunElements / std::max<int64_t>(1, weight));
  parallel_for_blocks(count, length, core_count(), task);
}

void unpack(const uint8_t* from, uint8_t* to, int64_t count) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    uint64_t word = 0;
    std::memcpy(&word, from + i / 2, 4);
    word = (word | word << 16) & 0x0000FFFF0000FFFF;
    word = (word | word << 8) & 0x00FF00FF00FF00FF;
    word = (word | word << 4) & 0x0F0F0F0F0F0F0F0F;
    std::memcpy(to + i, &word, 8);
  }
  for (; i < count; ++i) to[i] = from[i / 2] >> (i % 2 * 4) & 0xF;
}

void extract_field(const uint32_t* __restrict from, uint8_t* __restrict to, int64_t count, int field,
                   const WordFields& fields) {
  const int shift = field * fields.bits;
  const auto addend = static_cast<uint32_t>(fields.addend);
  const uint32_t word_addend = fields.word_addend;
  const uint32_t mask = (1U << fields.bits) - 1;
  const auto extract = [&](int64_t i) {
    to[i] = static_cast<uint8_t>((((from[i] + word_addend) >> shift) + addend) & mask);
  };
  int64_t i = 0;
  // Compilers vectorise a loop of a fixed length at any level of optimisation that vectorises at all.
  for (; i + 16 <= count; i += 16) {
    for (int64_t lane = 0; lane < 16; ++lane) extract(i + lane);
  }
  for (; i < count; ++i) extract(i);
}

// `function` takes a byte, and a vector of them.
template <class Function>
ConstantPtr mapped_bytes(const ConstantPtr& source, DType dtype, Function function) {
  using Bytes = uint8_t __attribute__((vector_size(16)));
  const auto produce = [=] {
    const Tensor given = source->load();
    Tensor result(dtype, given.extents());
    for_each_run(given.size(), 1, [&](int64_t i, int64_t end) {
      const auto* from = given.data<uint8_t>();
      auto* to = result.mutable_data<uint8_t>();
      for (; i + 16 <= end; i += 16) {
        Bytes bytes;
        std::memcpy(&bytes, from + i, sizeof bytes);
        bytes = function(bytes);
        std::memcpy(to + i, &bytes, sizeof bytes);
      }
      for (; i < end; ++i) to[i] = static_cast<uint8_t>(function(from[i]));
    });
    return result;
  };
  return Constant::deferred(dtype, source->extents(), produce, source->name());
}

}  // namespace

ConstantPtr unpacked_nibbles(const ConstantPtr& packed, int64_t rows, int64_t columns) {
  const int64_t row_bytes = ceil_divide(columns, 2);
  BRAZE_ASSERT(packed->size() * size_of(packed->dtype()) == rows * row_bytes);
  const auto produce = [=] {
    const Tensor bytes = packed->load();
    Tensor codes(DType::kU8, {rows, columns});
    const auto* from = bytes.data<uint8_t>();
    auto* to = codes.mutable_data<uint8_t>();
    // Rows of an even length run on as one, which can be cut at any byte.
    if (columns % 2 == 0 || rows == 1) {
      for_each_run(bytes.byte_size(), 2, [&](int64_t first, int64_t end) {
        unpack(from + first, to + 2 * first, std::min(2 * end, codes.size()) - 2 * first);
      });
    } else {
      for (int64_t row = 0; row < rows; ++row) unpack(from + row * row_bytes, to + row * columns, columns);
    }
    return codes;
  };
  return Constant::deferred(DType::kU8, {rows, columns}, produce, packed->name());
}

ConstantPtr unpacked_rows(const ConstantPtr& words, const WordFields& fields, int64_t rows) {
  const int per_word = 32 / fields.bits;
  const int64_t columns = words->extents()[1];
  BRAZE_ASSERT(size_of(words->dtype()) == 4 && words->extents()[0] == ceil_divide(rows, per_word));
  const auto produce = [=] {
    const Tensor given = words->load();
    Tensor codes(DType::kU8, {rows, columns});
    for_each_run(rows, columns, [&](int64_t row, int64_t end) {
      for (; row < end; ++row) {
        const auto place = static_cast<int>(row % per_word);
        extract_field(given.data<uint32_t>() + row / per_word * columns, codes.mutable_data<uint8_t>() + row * columns,
                      columns, fields.order.empty() ? place : fields.order[place], fields);
      }
    });
    return codes;
  };
  return Constant::deferred(DType::kU8, {rows, columns}, produce, words->name());
}

ConstantPtr unpacked_columns(const ConstantPtr& words, int bits, int64_t columns) {
  const Extents stored{words->extents()[0], words->extents()[1] * 32 / bits};
  BRAZE_ASSERT(size_of(words->dtype()) == 4 && (bits == 4 || bits == 8) && columns <= stored[1]);
  const auto as_bytes = [=] {
    const auto given = std::make_shared<const Tensor>(words->load());
    return Tensor(DType::kU8, stored, given->data(), given);
  };
  const ConstantPtr codes = bits == 4 ? unpacked_nibbles(words, stored[0], stored[1])
                                      : Constant::deferred(DType::kU8, stored, as_bytes, words->name());
  const Shape shape{stored[0], columns};
  return viewed(codes, shape, identity_index(shape));
}

ConstantPtr sign_extended_nibbles(const ConstantPtr& codes) {
  return mapped_bytes(codes, DType::kI8, [](auto code) { return (code ^ 8) - 8; });
}

ConstantPtr unsigned_codes(const ConstantPtr& codes, int bits) {
  if (codes->dtype() == DType::kU8) return codes;
  BRAZE_ASSERT(codes->dtype() == DType::kI8);
  const auto middle = static_cast<uint8_t>(1 << (bits - 1));
  return mapped_bytes(codes, DType::kU8, [middle](auto code) { return code + middle; });
}

ConstantPtr viewed(const ConstantPtr& source, Shape shape, Index map) {
  return defer_node({.op = ViewOp{std::move(map)}, .type = {source->dtype(), std::move(shape)}}, {source});
}

ConstantPtr reshaped(const ConstantPtr& source, const Shape& shape) {
  const Extents extents = evaluate(shape, {});
  return Constant::deferred(
      source->dtype(), extents, [=] { return source->load().reshaped(extents); }, source->name());
}

ConstantPtr transposed(const ConstantPtr& matrix) {
  const Shape shape{matrix->extents()[1], matrix->extents()[0]};
  const Index at = identity_index(shape);
  return viewed(matrix, shape, {at[1], at[0]});
}

ConstantPtr converted(const ConstantPtr& source, DType dtype) {
  if (source->dtype() == dtype) return source;
  return defer_node({.op = ElementwiseOp{Function::kCast}, .type = {dtype, to_shape(source->extents())}}, {source});
}

ConstantPtr picked_columns(const ConstantPtr& matrix, std::vector<int32_t> columns) {
  const Extents extents{matrix->extents()[0], std::ssize(columns)};
  const auto produce = [matrix, extents, picks = std::move(columns)] {
    const Tensor given = matrix->load();
    Tensor result(given.dtype(), extents);
    visit_dtype(given.dtype(), [&]<class T>(T) {
      for_each_run(extents[0], extents[1], [&](int64_t row, int64_t end) {
        for (T* to = result.mutable_data<T>() + row * extents[1]; row < end; ++row) {
          const T* from = given.data<T>() + row * given.extents()[1];
          for (const int32_t column : picks) *to++ = from[column];
        }
      });
    });
    return result;
  };
  return Constant::deferred(matrix->dtype(), extents, produce, matrix->name());
}

}  // namespace braze
