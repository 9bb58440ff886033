// Generation with no compiler: a hand-written language model of format 1, whose cache holds the ids, and whose next
// token is their sum plus their count.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "braze/runtime/model.h"
#include "braze/support/process.h"
#include "runtime/artifact_of.h"
#include "support/fails_with.h"

namespace braze {
namespace {

constexpr int64_t kVocabulary = 101;
constexpr int64_t kContext = 24;
constexpr int64_t kChunk = 4;

// The first word is the entry point's number, and the second its rows. Its ports follow, and then the cache.
constexpr const char* kKernel = R"(
static int feed(int id, int sequence, int position, int* cache) {
  if (sequence > 1 || position >= 24) __builtin_trap();
  cache[sequence * 24 + position] = id;
  int next = 0;
  for (int i = 0; i <= position; ++i) next += cache[sequence * 24 + i] + 1;
  return next % 101;
}
extern "C" void braze_kernel(const long long* words, long long, void*, const void*) {
  int* const* p = (int* const*)words + 2;
  for (int row = 0; row < words[1]; ++row) {
    if (words[0] == 0) p[2][row] = feed(p[0][row], p[1][0], p[1][1] + row, p[3]);
    if (words[0] == 1) p[2][row * 101] = feed(p[0][row], p[1][2 * row], p[1][2 * row + 1], p[3]);
    if (words[0] == 2) p[1][row * 101] = p[0][row];
    if (words[0] == 3) p[6][row * 4 + (p[1][2 * row + 1] + 1) % 4] = p[0][row * 101];
  }
})";

Model load_model(int64_t cache_elements = kContext) {
  Plan plan{.target = "cpu",
            .states = {{"cache", {DType::kI32, {2, 1, 1, cache_elements, 1}}}},
            .language_model = {{"Toy", kVocabulary, kContext, 2}}};
  const auto add = [&](std::string_view name, int64_t most, const std::vector<std::string>& inputs,
                       const std::vector<Shape>& row_shapes) {
    const SymbolInfo rows{"rows", {1, most}};
    EntryPoint entry{.name = std::string(name), .symbols = {rows}, .rows = rows.dim()};
    Bucket& bucket = entry.buckets.emplace_back();
    for (Shape shape : row_shapes) {
      if (shape.front() == 0) shape.front() = rows.dim();
      std::vector<Port>& ports = entry.inputs.size() < inputs.size() ? entry.inputs : entry.outputs;
      const auto space = &ports == &entry.inputs ? Buffer::Space::kInput : Buffer::Space::kOutput;
      bucket.buffers.push_back({space, static_cast<int>(ports.size()), {DType::kI32, shape}});
      ports.push_back({&ports == &entry.inputs ? inputs[ports.size()] : "", bucket.buffers.back().type});
    }
    bucket.buffers.push_back({Buffer::Space::kState, 0, plan.states.front().type});
    KernelCall call{0, {Dim(std::ssize(plan.entry_points)), rows.dim()}, 1};
    Launch& launch = bucket.launches.emplace_back();
    for (int i = 0; i < std::ssize(bucket.buffers); ++i) {
      call.arguments.emplace_back(BufferRef{i});
      (i < std::ssize(entry.inputs) ? launch.reads : launch.writes).push_back(i);
    }
    launch.call = call;
    plan.entry_points.push_back(entry);
  };
  add(kPrefillEntry, kChunk, {"ids", "places"}, {{0}, {1, 2}, {0}});
  add(kDecodeEntry, 2, {"ids", "places"}, {{0}, {0, 2}, {0, kVocabulary}});
  add(kHeadEntry, 2, {"hidden"}, {{0}, {0, kVocabulary}});
  add(kSampleEntry, 2, {"logits", "places", "seeds", "settings"},
      {{0, kVocabulary}, {0, 2}, {0, 2}, {6}, {0}, {0, 2}, {0, 4}});

  const TemporaryFolder folder;
  write_file(folder / "kernel.cpp", kKernel);
  const ProcessResult built =
      run_process({"c++", "-shared", "-fPIC", "-nostdlib", folder / "kernel.cpp", "-o", folder / "kernel.so"});
  if (!built.succeeded) fail("{}", built.output);
  plan.kernels.push_back({"toy", read_file(folder / "kernel.so", "the kernel")});
  return Model(artifact_of(plan));
}

TokenIds continuation(TokenIds ids, int64_t count) {
  const auto length = std::ssize(ids);
  while (std::ssize(ids) < std::min(length + count, kContext)) {
    ids.push_back(std::accumulate(ids.begin(), ids.end(), std::ssize(ids)) % kVocabulary);
  }
  return {ids.begin() + length, ids.end()};
}

TEST(Generation, PromptsTakeTurns) {
  const Model model = load_model();
  std::vector<TokenIds> prompts;
  for (int64_t length = 1; length <= kContext; ++length) prompts.emplace_back(length, 3 * length);
  for (int64_t stop = 0; stop < kVocabulary; stop += 3) {
    const auto completions = model.generate_batch(prompts, {.max_new_tokens = 9, .stop_ids = TokenIds{stop}});
    for (size_t i = 0; i < prompts.size(); ++i) {
      TokenIds wanted = continuation(prompts[i], 9);
      if (const auto end = std::ranges::find(wanted, stop); end != wanted.end()) wanted.erase(end + 1, wanted.end());
      ASSERT_EQ(completions[i].ids, wanted) << "prompt " << i << ", stop " << stop;
    }
  }
  EXPECT_EQ(model.generation_counters().caches_allocated, 1);
}

TEST(Generation, TheCallbackCancelsAndTheSessionGoesOn) {
  Session session = load_model().session();
  session.append(TokenIds{5, 6});
  int taken = 0;
  const Completion first = session.generate({.steps_ahead = 3}, [&](Token) { return ++taken < 3; });
  EXPECT_EQ(first.ids, continuation({5, 6}, 3));
  EXPECT_EQ(first.reason, FinishReason::kCancelled);

  session.append(TokenIds{9});
  const TokenIds wanted = continuation(session.ids(), kContext);
  const Completion second = session.generate({.steps_ahead = 3});
  EXPECT_EQ(second.ids, wanted);
  EXPECT_EQ(second.reason, FinishReason::kContextFull);
}

TEST(Generation, AnInterruptedAppendChangesNothing) {
  Session session = load_model().session();
  session.append(TokenIds{5, 6});
  EXPECT_TRUE(fails_with([&] { session.append(TokenIds(3 * kChunk, 1), [] { fail("stop"); }); }, {"stop"}));
  EXPECT_EQ(session.generate({.max_new_tokens = 4}).ids, continuation({5, 6}, 4));
}

TEST(Generation, MoreSessionsThanTheSlabHasSequencesTakeItInTurn) {
  const Model model = load_model();
  std::vector<std::jthread> threads;
  for (int64_t id = 0; id < 5; ++id) {
    threads.emplace_back([id, session = model.session()]() mutable {
      for (int turn = 0; turn < 4; ++turn) {
        session.append(TokenIds{id, id});
        const TokenIds wanted = continuation(session.ids(), 3);
        EXPECT_EQ(session.generate({.max_new_tokens = 3}).ids, wanted);
      }
    });
  }
}

TEST(Generation, TooLittleMemoryNamesTheFlags) {
  const Model model = load_model(int64_t{1} << 46);
  EXPECT_TRUE(fails_with([&] { model.generate({1}); },
                         {"out of memory", "the KV cache of 24 tokens", "--max-context", "--quantize"}));
}

}  // namespace
}  // namespace braze
