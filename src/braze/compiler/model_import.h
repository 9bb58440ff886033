// Hands a model to the frontend that reads its kind.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "braze/compiler/settings.h"
#include "braze/graph/module.h"

namespace braze {

struct ImportedModel {
  Module module;  // with no entries, the whole graph is one
  std::optional<LanguageModel> language_model;
};

// Fails on an option that is for the other kind. `on_file` hears of each file that holds the model's data.
ImportedModel import_model(const ModelSource& source, const CompileOptions& options, const Settings& settings,
                           const std::function<void(const std::string& path)>& on_file);

}  // namespace braze
