// All that the host tells the device about a step of a paged model, packed for one copy.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "braze/engine/step.h"
#include "braze/runtime/generation/kv_pool.h"

namespace braze {

// Offsets in bytes. They depend on the shape alone, so a recording can have them baked in.
struct MessageLayout {
  explicit MessageLayout(const StepShape& shape);

  int64_t new_ids = 0;   // an id, or for one that is still on the device, -1 less its place in `sampled`
  int64_t are_long = 0;  // for each token, 1 if its sequence is past the model's short context
  int64_t cu_seqlens = 0;
  int64_t kv_lengths = 0;
  int64_t page_lists = 0;  // where in `lists` each sequence's pages are: its global ones, then any window's
  int64_t rows = 0;        // the token of each output
  int64_t settings = 0;    // a RowSettings for each output
  int64_t lists = 0;       // last, as its length varies
};

// Where a row's result goes, in `sampled` and in `results`.
inline int64_t result_index(engine::OutputRow at) { return at.row * kStepSlots + at.step % kStepSlots; }

class StepMessage {
 public:
  // If `shape` has more sequences than the step, each of the others has one token and one output, on the cache's page
  // 0. The bytes last until the next call.
  std::span<const std::byte> write(const engine::Step& step, const StepShape& shape, const KvPool& pool);

 private:
  int32_t add_pages(const engine::Piece& piece, const KvPool& pool);
  void add_piece(const engine::Step& step, const engine::Piece& piece, const KvPool& pool);
  void add_padding(const engine::Step& step);
  void add_sequence(int64_t length, int32_t pages);
  void add_output(int64_t token, const RowSettings& settings);
  int32_t add_list(std::span<const int32_t> list);
  int32_t& word(int64_t section, int64_t index) { return words_[section / sizeof(int32_t) + index]; }

  std::vector<int32_t> words_;
  MessageLayout layout_{StepShape()};
  StepShape written_;
};

}  // namespace braze
