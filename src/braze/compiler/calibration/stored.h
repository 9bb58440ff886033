// What calibration leaves in the cache, and the digests that name it.
#pragma once

#include "braze/compiler/calibration/text.h"
#include "braze/passes/quantize.h"

namespace braze {

// Of its nodes, of every byte of its constants, and of this version of the method.
std::string digest_of(const Graph& graph, int threads, const Reporter& reporter);
std::string digest_of(const Text& text);
std::string digest_of(std::span<const Batch> batches);

void store_text(Cache& cache, const std::string& key, const Text& text);
std::optional<Text> recall_text(const Cache& cache, const std::string& key);

// A weight is an entry, so that none is large. Nothing is recalled unless all are there.
void store_calibration(Cache& cache, const std::string& key, const Calibration& calibration, int threads);
std::optional<Calibration> recall_calibration(const Cache& cache, const std::string& key);

}  // namespace braze
