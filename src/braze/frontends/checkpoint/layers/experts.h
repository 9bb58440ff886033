// A mixture of experts. All of it is in the Graph, so routing stays on the device.
#pragma once

#include "braze/frontends/checkpoint/layers/layers.h"

namespace braze::checkpoint {

struct Routing {
  ValueId sorted = 0;   // a RouteOp
  ValueId experts = 0;  // i32[tokens, choices], the likeliest first
  ValueId weights = 0;  // f32, likewise
};

// The top `choices` of a router's logits, and their softmax: among themselves if it `renormalizes`, else among all.
Routing route(Layers& model, ValueId logits, int64_t choices, bool renormalizes);

struct Experts {
  int64_t count = 0;
  int64_t choices = 0;
  int64_t width = 0;
  // The input of an expert's last layer, from the outputs of its gate and of its other half.
  std::function<ValueId(ValueId gate, ValueId up)> combine;
  // Of gate, up and down, where each expert has modules of its own.
  std::array<const char*, 3> names{"gate_proj", "up_proj", "down_proj"};
  // Otherwise they are tensors gate_up_proj [E, 2 * width, K] and down_proj. With this they are transposed, or in
  // MXFP4; gate and up take turns; and they have biases.
  bool is_interleaved = false;
};

// With activation(gate) * up. The keys name the settings.
Experts gated_experts(Layers& model, std::string_view count, std::string_view choices, std::string_view width,
                      Activation activation);

// Each token's chosen experts, weighted, and summed in the order of choice.
ValueId mix_experts(Layers& model, const Path& path, ValueId x, const Routing& routing, const Experts& experts);

}  // namespace braze::checkpoint
