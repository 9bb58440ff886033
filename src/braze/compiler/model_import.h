// Hands a model to the frontend that reads its kind.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "braze/compiler/compiler.h"
#include "braze/graph/graph.h"
#include "braze/plan/plan.h"

namespace braze {

struct ImportedModel {
  Graph graph;
  std::optional<LanguageModel> language_model;
  std::optional<int64_t> start_id;  // of a text
  std::optional<TextEncoder> text_encoder;
};

// Fails on an option that is for the other kind. `on_file` hears of each file that holds the model's data.
ImportedModel import_model(const ModelSource& source, const CompileOptions& options,
                           const std::function<void(const std::string& path)>& on_file);

}  // namespace braze
