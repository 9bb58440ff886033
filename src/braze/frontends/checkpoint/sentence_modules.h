// What sentence-transformers' files add to an encoder: pooling, dense layers, normalization and the longest input.
#pragma once

#include "braze/frontends/checkpoint/folder.h"
#include "braze/frontends/checkpoint/layers/transformer.h"

namespace braze::checkpoint {

constexpr const char* kModulesFile = "modules.json";
constexpr const char* kModelSettingsFile = "config_sentence_transformers.json";

// Refuses what would give the transformer other tokens than the text's own. `files` gets its settings.
void check_transformer_module(const Folder& folder, Refusals& refusals, std::map<std::string, std::string>& files);

// f32[sequences, width]. With no modules.json it is the tokens' mean, as in sentence-transformers. `files` gets the
// pooling's settings.
ValueId sentence_embeddings(Transformer& model, ValueId hidden, const Folder& folder,
                            std::map<std::string, std::string>& files);

// A classifier's modules.json may list nothing after the transformer.
void refuse_other_modules(const Folder& folder, Refusals& refusals);

// The tokens that a text is cut to, which are at most `limit`.
int64_t longest_text(const Folder& folder, int64_t limit);

}  // namespace braze::checkpoint
