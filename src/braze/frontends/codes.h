// Recipes that bring a file's quantized tensors to the form that a DequantizeOp takes. None reads a large tensor until
// its result is loaded, and each result has its source's name.
#pragma once

#include <cstdint>
#include <vector>

#include "braze/graph/constant.h"
#include "braze/shape/shape.h"

namespace braze {

// u8[rows, columns], from bytes that hold two codes each, the low nibble first. Each row starts on a byte.
ConstantPtr unpacked_nibbles(const ConstantPtr& packed, int64_t rows, int64_t columns);

// How codes lie in a 32-bit word, whose fields count from its low bits up.
struct WordFields {
  int bits = 4;
  std::vector<int> order;    // the field of each code. Empty: code i is in field i
  int addend = 0;            // to each field, which wraps
  uint32_t word_addend = 0;  // to the whole word, so that a field carries into the next
};

// u8[rows, C], from words [R, C] that each hold a run of rows.
ConstantPtr unpacked_rows(const ConstantPtr& words, const WordFields& fields, int64_t rows);
// u8[R, columns], from words [R, C] that each hold a run of columns, in order.
ConstantPtr unpacked_columns(const ConstantPtr& words, int bits, int64_t columns);

// The nibbles in `codes`, read as two's complement, as i8.
ConstantPtr sign_extended_nibbles(const ConstantPtr& codes);

// Codes or zero points of `bits` bits as u8. Signed ones move up by half their range, which keeps their differences.
ConstantPtr unsigned_codes(const ConstantPtr& codes, int bits);

// See ViewOp.
ConstantPtr viewed(const ConstantPtr& source, Shape shape, Index map);
ConstantPtr reshaped(const ConstantPtr& source, const Shape& shape);
ConstantPtr transposed(const ConstantPtr& matrix);
ConstantPtr converted(const ConstantPtr& source, DType dtype);

// result[i, j] = matrix[i, columns[j]]
ConstantPtr picked_columns(const ConstantPtr& matrix, std::vector<int32_t> columns);

}  // namespace braze
