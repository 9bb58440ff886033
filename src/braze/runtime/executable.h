// An artifact on a device: the part of a model that never changes, which all its contexts share.
#pragma once

#include <memory>

#include "braze/plan/artifact.h"
#include "braze/runtime/device.h"

namespace braze {

struct Executable {
  Executable(std::shared_ptr<const Artifact> source, int ordinal);

  std::shared_ptr<const Artifact> artifact;
  Device& device;
  std::unique_ptr<const Program> program;
  Memory weights;
};

}  // namespace braze
