// What --quantize did with each matmul's weight.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace braze {

struct QuantizedLayer {
  std::string weight;  // the tensor's name in the model
  std::string node;    // the first that multiplies by it
  int64_t channels = 0;
  int64_t depth = 0;
  std::string format;
  double error = 0;  // the RMS of the change, over that of the weight
};

struct UnquantizedLayer {
  std::string weight;  // empty if no operand is constant
  std::string node;
  std::string reason;  // "too small"
  bool operator==(const UnquantizedLayer&) const = default;
};

struct QuantizeReport {
  std::vector<QuantizedLayer> quantized;
  std::vector<UnquantizedLayer> left_alone;

  // One sentence: the counts, the largest error, and the reasons.
  std::string summary() const;
};

}  // namespace braze
