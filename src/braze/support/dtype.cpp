#include "braze/support/dtype.h"

#include <array>
#include <cfloat>
#include <limits>

#include "braze/support/small_float.h"

namespace braze {
namespace {

struct DTypeRow {
  std::string_view name;
  int64_t size;
};

constexpr std::array<DTypeRow, 14> kDTypes{{{"bool", 1},
                                            {"i8", 1},
                                            {"u8", 1},
                                            {"i16", 2},
                                            {"u16", 2},
                                            {"i32", 4},
                                            {"u32", 4},
                                            {"i64", 8},
                                            {"u64", 8},
                                            {"f16", 2},
                                            {"bf16", 2},
                                            {"f32", 4},
                                            {"f64", 8},
                                            {"e4m3", 1}}};

}  // namespace

std::string_view name_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].name; }
int64_t size_of(DType dtype) { return kDTypes[static_cast<size_t>(dtype)].size; }

std::optional<DType> dtype_named(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int64_t highest_integer(DType dtype) {
  if (dtype == DType::kBool) return 1;
  if (size_of(dtype) == 8) return std::numeric_limits<int64_t>::max();
  return (int64_t{1} << (8 * size_of(dtype) - (is_unsigned(dtype) ? 0 : 1))) - 1;
}

int64_t lowest_integer(DType dtype) {
  return dtype == DType::kBool || is_unsigned(dtype) ? 0 : -highest_integer(dtype) - 1;
}

double highest_float(DType dtype) {
  switch (dtype) {
    case DType::kE4M3:
      return SmallFloat<8>::kHighest;
    case DType::kF16:
      return 65504.0;
    case DType::kBF16:
      return 0x1.FEp127;
    case DType::kF32:
      return FLT_MAX;
    default:
      return DBL_MAX;
  }
}

}  // namespace braze
