// From a Graph that the passes have finished to an artifact: fusion, choice of kernels, Plan.
#pragma once

#include "braze/compiler/dump.h"
#include "braze/compiler/settings.h"
#include "braze/support/file.h"

namespace braze {

// `plan` has only its language_model or its text_encoder, if either. The caller commits `output`. The report has
// neither its seconds nor its quantization.
CompileReport lower_to_artifact(const Graph& graph, Plan plan, const CompileOptions& options, const Settings& settings,
                                Cache& cache, Dump& dump, AtomicFile& output);

}  // namespace braze
