#pragma once

#include "braze/plan/artifact.h"
#include "braze/support/process.h"

namespace braze {

inline std::shared_ptr<const Artifact> artifact_of(const Plan& plan, const std::function<Tensor(int)>& weight = {}) {
  const TemporaryFolder folder;
  AtomicFile file(folder / "model.braze");
  write_artifact(file, plan, weight, 1, {});
  file.commit();
  return Artifact::open(folder / "model.braze");
}

}  // namespace braze
