#include "braze/runtime/executable.h"

#include "braze/plan/language_model.h"
#include "braze/support/text.h"

namespace braze {
namespace {

Memory place_weights(Device& device, const Artifact& artifact) {
  try {
    return device.place(artifact.weights(), "the weights");
  } catch (const OutOfMemory& error) {
    if (!artifact.plan().language_model) throw;
    throw OutOfMemory(error.shortage(),
                      fmt::format("The KV cache takes {} more for each sequence. Free some, or compile with --quantize "
                                  "for smaller weights, and a lower --max-context for a smaller cache.",
                                  format_bytes(GenerationMemory(artifact.plan(), 1).cache)));
  }
}

}  // namespace

Executable::Executable(std::shared_ptr<const Artifact> source, int ordinal)
    : artifact(std::move(source)),
      device(Device::for_plan(artifact->plan(), ordinal)),
      program(device.load(artifact->plan())),
      weights(place_weights(device, *artifact)) {
  if (device.is_gpu()) artifact->release_weights();
}

}  // namespace braze
