#include "braze/graph/weight_format.h"

#include <fmt/core.h>

namespace braze {

std::string to_string(const WeightFormat& format) {
  if (format.is_float) return fmt::format("fp{} in groups of {}", format.bits, format.group);
  const char* zeros = format.zeros == Zeros::kMiddle  ? ""
                      : format.zeros == Zeros::kWhole ? ", with zero points"
                                                      : ", with fractional zero points";
  return fmt::format("int{} in groups of {}{}", format.bits, format.group, zeros);
}

}  // namespace braze
