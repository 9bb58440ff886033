// What `braze compile --json` prints.
#include <nlohmann/json.hpp>

#include "braze/compiler/compiler.h"

namespace braze {

std::string CompileReport::to_json() const {
  using Json = nlohmann::ordered_json;
  const std::optional<Divergence>& divergence = quantization.divergence;
  auto quantized = Json::array();
  for (const QuantizedLayer& layer : quantization.quantized) {
    quantized.push_back({{"weight", layer.weight},
                         {"node", layer.node},
                         {"channels", layer.channels},
                         {"depth", layer.depth},
                         {"format", layer.format},
                         {"error", layer.error}});
  }
  auto left_alone = Json::array();
  for (const UnquantizedLayer& layer : quantization.left_alone) {
    left_alone.push_back({{"weight", layer.weight}, {"node", layer.node}, {"reason", layer.reason}});
  }
  // A model's names need not be UTF-8.
  return Json{{"target", target},
              {"seconds", seconds},
              {"kernels_compiled", kernels_compiled},
              {"slow_kernels_compiled", slow_kernels_compiled},
              {"candidates_measured", candidates_measured},
              {"cache_hits", cache_hits},
              {"launches", launches},
              {"weight_bytes", weight_bytes},
              {"artifact_bytes", artifact_bytes},
              {"quantized", quantized},
              {"left_alone", left_alone},
              {"calibration", quantization.calibration},
              {"kl_divergence", divergence ? Json(divergence->kl) : Json()},
              {"equal_top_tokens", divergence ? Json(divergence->top_tokens) : Json()}}
      .dump(2, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace braze
