// What --quantize did with each matmul's weight.
#pragma once

#include <cstdint>
#include <optional>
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

// How a language model's next tokens differ from those of its float model, over some text.
struct Divergence {
  double kl = 0;          // in nats a token
  double top_tokens = 0;  // the share of positions where the likeliest is the same
  int64_t tokens = 0;

  // A sentence, with no capital.
  std::string describe() const;
};

struct QuantizeReport {
  std::vector<QuantizedLayer> quantized;
  std::vector<UnquantizedLayer> left_alone;
  std::string calibration = "none";      // or "self", "text" or "inputs"
  std::optional<Divergence> divergence;  // of a language model

  // One sentence: the counts, the largest error unless it is calibrated, and the reasons.
  std::string summary() const;
};

}  // namespace braze
