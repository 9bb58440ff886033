#include "braze/runtime/executable.h"

namespace braze {

Executable::Executable(std::shared_ptr<const Artifact> source, int ordinal)
    : artifact(std::move(source)),
      device(Device::for_plan(artifact->plan(), ordinal)),
      program(device.load(artifact->plan())),
      weights(device.place(artifact->weights(), "the weights")) {
  if (device.is_gpu()) artifact->release_weights();
}

}  // namespace braze
