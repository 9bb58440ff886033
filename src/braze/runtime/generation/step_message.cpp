#include "braze/runtime/generation/step_message.h"

#include <array>
#include <cstring>
#include <utility>

#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr int64_t kWordBytes = sizeof(int32_t);
constexpr int64_t kSettingsWords = sizeof(RowSettings) / kWordBytes;

}  // namespace

MessageLayout::MessageLayout(const StepShape& shape) {
  const auto take = [&](int64_t words) {
    return std::exchange(lists, lists + round_up(words * kWordBytes, kBufferAlignment));
  };
  new_ids = take(shape.tokens);
  are_long = take(shape.tokens);
  cu_seqlens = take(shape.sequences + 1);
  kv_lengths = take(shape.sequences);
  page_lists = take(shape.sequences);
  rows = take(shape.outputs);
  settings = take(shape.outputs * kSettingsWords);
}

std::span<const std::byte> StepMessage::write(const engine::Step& step, const StepShape& shape, const KvPool& pool) {
  layout_ = MessageLayout(shape);
  words_.assign(layout_.lists / kWordBytes, 0);
  written_ = {0, 0, 0, shape.blocks, shape.pages};
  for (const engine::Piece& piece : step.pieces) add_piece(step, piece, pool);
  while (written_.sequences < shape.sequences) add_padding(step);
  BRAZE_ASSERT(written_ == shape);
  return std::as_bytes(std::span(words_));
}

int32_t StepMessage::add_pages(const engine::Piece& piece, const KvPool& pool) {
  const engine::PageTable& table = piece.sequence->table;
  const int64_t blocks = ceil_divide(piece.end(), pool.page_tokens());
  const size_t first = words_.size();
  const int32_t list = add_list(std::span(table.pages).first(blocks));
  if (pool.window() > 0) {
    // A kernel's tile may reach behind the window, so a page of finite values stands for those that were freed.
    words_.insert(words_.end(), table.window_start, table.window_pages.front());
    add_list(std::span(table.window_pages).first(blocks - table.window_start));
  }
  for (int32_t& page : std::span(words_).subspan(first)) page += static_cast<int32_t>(pool.first_page());
  return list;
}

void StepMessage::add_piece(const engine::Step& step, const engine::Piece& piece, const KvPool& pool) {
  const engine::Job& job = *piece.job;
  const TokenIds& ids = piece.sequence->ids;
  for (int64_t position = piece.start; position < piece.end(); ++position) {
    const int64_t past = position - std::ssize(ids);
    const int64_t id = past < 0              ? ids[position]
                       : piece.draft.empty() ? -1 - result_index(piece.source)
                                             : piece.draft[past];
    word(layout_.are_long, written_.tokens) = piece.sequence->is_long ? 1 : 0;
    word(layout_.new_ids, written_.tokens++) = static_cast<int32_t>(id);
  }
  const int32_t pages = add_pages(piece, pool);
  add_sequence(piece.end(), pages);

  for (int64_t position = piece.end() - piece.outputs; position < piece.end(); ++position) {
    RowSettings settings;
    if (job.samples_at(position)) {
      settings = job.settings;
      settings.mask = job.mask.empty() ? -1 : add_list(job.mask);
      settings.biases = add_list(job.biases_at(position));
      settings.bias_count = static_cast<int>(job.biases_at(position).size() / 2);
    } else if (job.prompt_logprobs) {
      settings.given_id = static_cast<int>(ids[position + 1]);
      settings.logprobs = static_cast<int>(*job.prompt_logprobs);
    }
    settings.position = static_cast<int>(position + 1);
    settings.pages = pages;
    settings.slot = static_cast<int>(step.number % kStepSlots);
    add_output(written_.tokens - (piece.end() - position), settings);
  }
}

void StepMessage::add_padding(const engine::Step& step) {
  ++written_.tokens;
  add_sequence(1, add_list(std::array{0, 0}));
  add_output(written_.tokens - 1, {.slot = static_cast<int>(step.number % kStepSlots)});
}

void StepMessage::add_sequence(int64_t length, int32_t pages) {
  word(layout_.kv_lengths, written_.sequences) = static_cast<int32_t>(length);
  word(layout_.page_lists, written_.sequences) = pages;
  word(layout_.cu_seqlens, ++written_.sequences) = static_cast<int32_t>(written_.tokens);
}

void StepMessage::add_output(int64_t token, const RowSettings& settings) {
  word(layout_.rows, written_.outputs) = static_cast<int32_t>(token);
  std::memcpy(&word(layout_.settings, written_.outputs++ * kSettingsWords), &settings, sizeof settings);
}

int32_t StepMessage::add_list(std::span<const int32_t> list) {
  const auto offset = static_cast<int32_t>(std::ssize(words_) - layout_.lists / kWordBytes);
  words_.insert(words_.end(), list.begin(), list.end());
  return offset;
}

}  // namespace braze
