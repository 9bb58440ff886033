#include "braze/runtime/generation/kv_pool.h"

#include <gtest/gtest.h>

#include "runtime/artifact_of.h"

namespace braze {
namespace {

constexpr int64_t kPageTokens = 16;

// A paged model with no launches. A page takes 1 MB.
Executable paged_model() {
  const SymbolInfo tokens{"tokens", {1, 64}};
  const SymbolInfo pages{"pages", {1, 4096}};
  const TensorType ids{DType::kI32, {tokens.dim()}};
  const EntryPoint forward{
      .name = std::string(kForwardEntry),
      .inputs = {{"ids", ids}},
      .outputs = {{"logits", ids}},
      .symbols = {tokens, pages},
      .rows = tokens.dim(),
      .buckets = {{.buffers = {{Buffer::Space::kInput, 0, ids}, {Buffer::Space::kOutput, 0, ids}}}}};
  const Plan plan{
      .target = "cpu",
      .entry_points = {forward},
      .states = {{"cache", {DType::kF32, {pages.dim(), 2, 64, kPageTokens, 128}}}},
      .language_model = {{.vocabulary = 1, .max_context = 1024, .max_sequences = 1, .context_limit = 1024}}};
  return {artifact_of(plan), 0};
}

int64_t grown_to(KvPool& pool, int64_t pages) {
  pool.grow(PageKind::kGlobal, pages);
  return pool.pages(PageKind::kGlobal);
}

TEST(KvPool, GrowsAheadOnlyAsFarAsItsSequencesCanReach) {
  const Executable model = paged_model();
  KvPool pool(model, {.max_context = 40 * kPageTokens, .max_sequences = 2});
  EXPECT_EQ(grown_to(pool, 1), 63);  // 64 MB, with the page for padding
  EXPECT_EQ(grown_to(pool, 64), 2 * (40 + 1));
  EXPECT_EQ(grown_to(pool, 83), 82 + 64);  // for sessions and the prefix cache
}

}  // namespace
}  // namespace braze
