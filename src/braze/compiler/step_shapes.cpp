#include "braze/compiler/step_shapes.h"

#include <algorithm>

#include "braze/frontends/checkpoint/import.h"
#include "braze/plan/language_model.h"
#include "braze/support/arithmetic.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr int64_t kMostDecodeTokens = 256;
constexpr int64_t kUsualPrompts = 2;
constexpr int64_t kUsualContext = 1024;

SymbolValues step_of(const EntryPoint& forward, int64_t tokens, int64_t sequences) {
  const int64_t most_blocks = std::ranges::find(forward.symbols, "blocks", &SymbolInfo::name)->bounds.max;
  const int64_t page = page_tokens_of(forward.symbols);
  const int64_t blocks = std::min(std::max(kUsualContext / page, ceil_divide(tokens, sequences * page)), most_blocks);
  sequences = std::max(sequences, ceil_divide(tokens, blocks * page));
  // Prompts share their steps with sequences that decode, so the head must be good at many rows too.
  const int64_t outputs = std::max(sequences, std::min(tokens, kMostDecodeTokens));
  SymbolValues shape = StepShape{tokens, sequences, outputs, blocks, sequences * blocks}.symbols();
  if (page != kPageTokens) shape[kPageTokensSymbol] = page;
  return shape;
}

}  // namespace

SymbolValues typical_step(const EntryPoint& forward, int64_t tokens) {
  return step_of(forward, tokens, tokens <= kMostDecodeTokens ? tokens : kUsualPrompts);
}

std::vector<SymbolValues> preferred_steps(const EntryPoint& forward, std::span<const SymbolValues> opt_shapes) {
  std::vector<SymbolValues> steps;
  for (const SymbolValues& shape : opt_shapes) {
    for (const auto& [name, tokens] : shape) {
      if (name != "batch" && name != "tokens") {
        fail("--opt-shape can't have {}={} here. A checkpoint takes tokens, for prefill, and batch, for decode.",
             printable(name), tokens);
      }
      if (tokens < 1 || tokens > most_rows(forward)) {
        fail("--opt-shape has {}={}, but a step has 1 to {} tokens.", name, tokens, most_rows(forward));
      }
      steps.push_back(step_of(forward, tokens, name == "batch" ? tokens : 1));
    }
  }
  return steps;
}

SymbolValues typical_batch(const EntryPoint& encode, int64_t tokens) {
  constexpr int64_t kUsualText = 128;
  const int64_t longest =
      std::min({tokens, kUsualText, std::ranges::find(encode.symbols, "longest", &SymbolInfo::name)->bounds.max});
  return {{"tokens", tokens}, {"sequences", ceil_divide(tokens, longest)}, {"longest", longest}};
}

std::vector<SymbolValues> preferred_batches(const EntryPoint& encode, std::span<const SymbolValues> opt_shapes) {
  std::vector<SymbolValues> batches;
  for (const SymbolValues& shape : opt_shapes) {
    for (const auto& [name, tokens] : shape) {
      if (name != "tokens" || tokens < 1)
        fail("--opt-shape can't have {}={} here. An encoder takes tokens, those of a batch.", printable(name), tokens);
      batches.push_back(typical_batch(encode, tokens));
    }
  }
  return batches;
}

void drop_idle_launches(EntryPoint& forward) {
  Bucket& bucket = forward.buckets.front();
  if (bucket.max_rows != 1) return;
  std::erase_if(bucket.launches, [&](const Launch& launch) {
    const auto* call = std::get_if<KernelCall>(&launch.call);
    return call != nullptr && call->blocks.evaluate(bucket.typical) == 0;
  });
}

}  // namespace braze
