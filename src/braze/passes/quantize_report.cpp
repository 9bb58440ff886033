#include "braze/passes/quantize_report.h"

#include <algorithm>
#include <map>

#include "braze/support/text.h"

namespace braze {

std::string Divergence::describe() const {
  return fmt::format(
      "the KL divergence from the float model is {:.3g} nats a token, and {:.1f}% of the top tokens are the same, on "
      "{} "
      "tokens.",
      kl, 100 * top_tokens, tokens);
}

std::string QuantizeReport::summary() const {
  std::string text = fmt::format("quantized {} weight{}", quantized.size(), quantized.size() == 1 ? "" : "s");
  if (calibration != "none") {
    std::map<std::string_view, int> formats;
    for (const QuantizedLayer& layer : quantized) ++formats[layer.format];
    const auto counted = [](const auto& entry) { return fmt::format("{} as {}", entry.second, entry.first); };
    text += fmt::format(" with calibration: {}", join(formats, "; ", counted));
  } else if (!quantized.empty()) {
    const QuantizedLayer& worst = *std::ranges::max_element(quantized, {}, &QuantizedLayer::error);
    text += fmt::format("; the largest error is {:.2f}%, in {}", 100 * worst.error, in_quotes(worst.weight));
  }
  std::map<std::string_view, int> counts;
  for (const UnquantizedLayer& layer : left_alone) ++counts[layer.reason];
  if (counts.empty()) return text + ".";
  const auto describe = [](const auto& entry) { return fmt::format("{} ({})", entry.first, entry.second); };
  return fmt::format("{}. Left alone: {}.", text, join(counts, ", ", describe));
}

}  // namespace braze
