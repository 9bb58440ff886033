// A step is one copy of its message and then feed, forward and sample. The sampler leaves each token where a later
// step's feed finds it, so no step waits for the host. Every buffer is a Reservation, which keeps its address as it
// grows: a lone caller takes little memory, and a recording stays good for ever.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <list>
#include <map>
#include <utility>

#include "braze/runtime/generation/runner.h"
#include "braze/runtime/generation/step_message.h"
#include "braze/runtime/nvtx.h"
#include "braze/runtime/schedule.h"
#include "braze/runtime/signature.h"
#include "braze/support/arithmetic.h"

namespace braze {
namespace {

constexpr int64_t kWordBytes = sizeof(int32_t);
constexpr size_t kMostMixedShapes = 32;  // that are kept prepared
// A bucket's largest shape nearly always has its largest arena, and addresses cost nothing.
constexpr int64_t kArenaHeadroom = 8;

// Rough: the rows whose arithmetic takes as long as reading the weights.
constexpr int64_t kFreeRowsOnGpu = 16;
constexpr int64_t kFreeRowsOnCpu = 2;

// The sizes that decode steps are padded to, so that there are few graphs: four to each doubling, at most 16 apart.
int64_t padded_batch(int64_t sequences) {
  const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(sequences)));
  return round_up(sequences, std::clamp<int64_t>(power / 4, 1, 16));
}

std::string forward_inputs(const Plan& plan) {
  const LanguageModel& model = language_model_of(plan);
  return fmt::format("ids positions cu_seqlens kv_lengths block_table rows{}{}", model.short_context ? " are_long" : "",
                     model.window ? " window_table" : "");
}

class PagedRunner final : public Runner {
 public:
  PagedRunner(std::shared_ptr<const Executable> source, const Capacity& chosen)
      : Runner(std::move(source), chosen),
        feed_(entry_with_ports(plan(), kFeedEntry, "new_ids cu_seqlens kv_lengths page_lists lists sampled",
                               has_window() ? 5 : 4)),
        forward_(entry_with_ports(plan(), kForwardEntry, forward_inputs(plan()), 1)),
        sample_(entry_with_ports(plan(), kSampleEntry, "logits settings lists history", 2)),
        blocks_(ceil_divide(chosen.max_context, kv_pool().page_tokens())),
        row_bytes_(bytes_of_rows(forward_.outputs.front().type, 1)),
        most_rows_(padded_batch(most_outputs(chosen.max_sequences))),
        message_(reserve(longest_message(), "a step's inputs")),
        arena_(reserve(kArenaHeadroom * GenerationMemory(plan(), most_rows_, chosen.max_context).working,
                       "intermediate tensors")),
        logits_(reserve(most_rows_ * row_bytes_, "the logits")),
        block_table_(reserve(most_rows_ * blocks_ * kWordBytes, "the block table")),
        window_table_(reserve(most_rows_ * blocks_ * kWordBytes, "the block table")),
        history_(reserve(history_bytes(kv_pool().cache().most_pages()), "the cached tokens' ids")),
        ids_(device().allocate(most_rows(forward_) * kWordBytes, "a step's inputs")),
        positions_(device().allocate(most_rows(forward_) * kWordBytes, "a step's inputs")),
        sampled_(device().allocate(most_rows_ * kStepSlots * kWordBytes, "a step's tokens")),
        results_(device().allocate_shared(most_rows_ * kStepSlots * int64_t{sizeof(RowResult)})),
        faults_(device().allocate_shared(std::ssize(forward_.fault_sites) * int64_t{sizeof(Fault)})),
        queue_(device().make_queue()) {
    for (Slot& slot : slots_) slot.fence = queue_->make_fence();
    start_cublaslt();
  }

  Setup setup() const override {
    engine::ModelTraits model = plain_traits();
    model.steps_ahead = device().is_gpu() ? 1 : 0;
    model.most_steps_ahead = kStepSlots - 1;
    engine::StepLimits limits{capacity().max_sequences, most_rows(forward_), most_outputs(capacity().max_sequences)};
    limits.is_recurrent = !std::ranges::all_of(plan().states, is_kv_cache);
    limits.short_context = language_model_of(plan()).short_context.value_or(INT64_MAX);
    limits.free_rows = device().is_gpu() ? kFreeRowsOnGpu : kFreeRowsOnCpu;
    return {model, limits};
  }

  void submit(const engine::Step& step) override {
    const NvtxRange range("step");
    try {
      Prepared& prepared = prepare(step);
      const auto launch_all = [&](Stream stream) { launch(prepared, stream); };
      if (is_decode(step) && !prepared.recording) {
        prepared.recording = queue_->record(std::cref(launch_all));
        if (prepared.recording) ++counters_.graphs_recorded;
      }
      const auto work = [&](Stream stream) {
        upload(step, stream);
        prepared.recording ? prepared.recording->replay(stream) : launch_all(stream);
        download_logits(step, stream);
        slot_of(step).fence->set(stream);
      };
      queue_->submit(queue_->own_stream(), std::cref(work));
      prepared.recording ? ++counters_.graph_replays : counters_.direct_launches += prepared.launches();
    } catch (...) {
      queue_->synchronize();
      throw;
    }
  }

  void wait(const engine::Step& step) override {
    slot_of(step).fence->wait();
    for (Fault& fault : std::span(reinterpret_cast<Fault*>(faults_.get()), forward_.fault_sites.size())) {
      if (fault.raised == 0) continue;
      fault.raised = 0;
      internal_error("the index {} was out of range in generating", fault.index);
    }
  }

  const RowResult& result(const engine::Step& step, int64_t row) const override {
    return reinterpret_cast<const RowResult*>(results_.get())[result_index({step.number, row})];
  }

  LaunchCounters counters() const override { return counters_; }

 private:
  struct Prepared {
    int64_t launches() const { return feed.launches() + forward.launches() + sample.launches(); }

    StepShape shape;
    Schedule feed, forward, sample;
    std::unique_ptr<Recording> recording;
  };
  // What a step has to itself while it is under way.
  struct Slot {
    Memory message;  // pinned, so that copying it doesn't wait for the device
    int64_t capacity = 0;
    int64_t bytes = 0;
    std::unique_ptr<Fence> fence;
  };

  Queue::Work repeatable(const engine::Step& step) override {
    return [this, &step, &prepared = prepare(step)](Stream stream) {
      upload(step, stream);
      launch(prepared, stream);
      counters_.direct_launches += prepared.launches();
    };
  }
  Queue& queue() override { return *queue_; }

  Device& device() const { return executable().device; }
  bool has_window() const { return kv_pool().window() > 0; }
  std::unique_ptr<Reservation> reserve(int64_t bytes, std::string_view purpose) const {
    return device().reserve(bytes, purpose);
  }
  // A row's mask and biases take at most three words for each id.
  int64_t longest_message() const {
    const int64_t lists = most_rows_ * (2 * blocks_ * kWordBytes + 3 * row_bytes_);
    return MessageLayout({most_rows(forward_), most_rows_, most_rows_}).lists + lists;
  }
  int64_t history_bytes(int64_t pages) const { return pages * kv_pool().page_tokens() * kWordBytes; }
  Slot& slot_of(const engine::Step& step) { return slots_[step.number % kStepSlots]; }

  static bool is_decode(const engine::Step& step) {
    return step.tokens == std::ssize(step.pieces) && step.tokens == step.outputs;
  }

  // It takes 60 ms to choose its first algorithm and 15 to load its first kernel, which streams would wait for if that
  // came with a later step. Every bucket is prepared, since one with a stored algorithm chooses none. Recording a step
  // loads its kernels, and runs none.
  void start_cublaslt() {
    const auto is_gemm = [](const Launch& launch) { return std::holds_alternative<GemmCall>(launch.call); };
    bool is_loaded = false;
    for (int64_t next = 1; const Bucket& bucket : forward_.buckets) {
      const int64_t tokens = std::exchange(next, bucket.max_rows.value_or(0) + 1);
      if (tokens > most_rows(forward_) || std::ranges::none_of(bucket.launches, is_gemm)) continue;
      const int64_t outputs = std::min(tokens, most_outputs(capacity().max_sequences));
      Prepared prepared = schedules_for(shape_of(tokens, 1, outputs));
      if (std::exchange(is_loaded, true)) continue;
      make_room_for(prepared);
      const auto launch_all = [&](Stream stream) { launch(prepared, stream); };
      queue_->record(std::cref(launch_all));
    }
    counters_ = {};
  }

  StepShape shape_of(int64_t tokens, int64_t sequences, int64_t outputs) {
    return {tokens, sequences, outputs, blocks_, kv_pool().cache().most_pages()};
  }

  void make_room_for(const Prepared& prepared) {
    arena_->grow(std::max(prepared.forward.arena_bytes(), prepared.sample.arena_bytes()));
    logits_->grow(prepared.shape.outputs * row_bytes_);
    block_table_->grow(prepared.shape.sequences * blocks_ * kWordBytes);
    if (has_window()) window_table_->grow(prepared.shape.sequences * blocks_ * kWordBytes);
    history_->grow(history_bytes(kv_pool().cache().pages(PageKind::kGlobal)));
  }

  // Its schedules, its memory, and its message.
  Prepared& prepare(const engine::Step& step) {
    StepShape shape = shape_of(step.tokens, std::ssize(step.pieces), step.outputs);
    if (is_decode(step)) shape.tokens = shape.sequences = shape.outputs = padded_batch(step.tokens);
    Prepared& prepared = is_decode(step) ? decode_step(shape) : mixed_step(shape);
    const std::span<const std::byte> message = writer_.write(step, shape, kv_pool());

    make_room_for(prepared);
    message_->grow(std::ssize(message));
    Slot& slot = slot_of(step);
    slot.bytes = std::ssize(message);
    if (slot.bytes > slot.capacity) {
      // Roomy, since freeing pinned memory waits for the device.
      const int64_t roomy = std::max<int64_t>(4 * slot.bytes, 1 << 20);
      slot.message = device().allocate_shared(roomy);
      slot.capacity = roomy;
    }
    std::memcpy(slot.message.get(), message.data(), message.size());
    return prepared;
  }

  Prepared& decode_step(const StepShape& shape) {
    const auto found = decode_steps_.find(shape.tokens);
    return found != decode_steps_.end() ? found->second
                                        : decode_steps_.emplace(shape.tokens, schedules_for(shape)).first->second;
  }

  Prepared& mixed_step(const StepShape& shape) {
    if (const auto found = std::ranges::find(mixed_steps_, shape, &Prepared::shape); found != mixed_steps_.end()) {
      mixed_steps_.splice(mixed_steps_.begin(), mixed_steps_, found);
    } else {
      mixed_steps_.push_front(schedules_for(shape));
      if (mixed_steps_.size() > kMostMixedShapes) mixed_steps_.pop_back();
    }
    return mixed_steps_.front();
  }

  Prepared schedules_for(const StepShape& shape) {
    SymbolValues symbols = shape.symbols();
    symbols["words"] = 1;  // of `lists`. No launch depends on it
    const auto schedule = [&](const EntryPoint& entry) {
      return Schedule(executable(), entry, extents_of(entry.inputs, symbols), symbols);
    };
    ++counters_.shapes_prepared;
    return {shape, schedule(feed_), schedule(forward_), schedule(sample_)};
  }

  void upload(const engine::Step& step, Stream stream) {
    const Slot& slot = slot_of(step);
    queue_->copy(message_->get(), slot.message.get(), slot.bytes, Queue::Direction::kToDevice, stream);
  }

  void launch(Prepared& prepared, Stream stream) {
    const auto run = [&](Schedule& schedule, std::initializer_list<std::byte*> inputs,
                         std::initializer_list<std::byte*> outputs) {
      schedule.launch(
          {inputs, outputs, arena_->get(), reinterpret_cast<Fault*>(faults_.get()), kv_pool().cache().addresses()},
          stream);
    };
    // An entry point ignores those past its last port.
    const MessageLayout at(prepared.shape);
    std::byte* const in = message_->get();
    run(prepared.feed,
        {in + at.new_ids, in + at.cu_seqlens, in + at.kv_lengths, in + at.page_lists, in + at.lists, sampled_.get()},
        {ids_.get(), positions_.get(), block_table_->get(), history_->get(), window_table_->get()});
    run(prepared.forward,
        {ids_.get(), positions_.get(), in + at.cu_seqlens, in + at.kv_lengths, block_table_->get(), in + at.rows,
         language_model_of(plan()).short_context ? in + at.are_long : window_table_->get(), window_table_->get()},
        {logits_->get()});
    run(prepared.sample, {logits_->get(), in + at.settings, in + at.lists, history_->get()},
        {sampled_.get(), results_.get()});
  }

  void download_logits(const engine::Step& step, Stream stream) {
    for (const engine::Piece& piece : step.pieces) {
      if (!piece.job->logits || piece.outputs == 0) continue;
      const int64_t first = piece.end() - piece.outputs - piece.job->first_output;
      queue_->copy(piece.job->logits->mutable_data() + first * row_bytes_,
                   logits_->get() + piece.first_row * row_bytes_, piece.outputs * row_bytes_, Queue::Direction::kToHost,
                   stream);
    }
  }

  const EntryPoint& feed_;
  const EntryPoint& forward_;
  const EntryPoint& sample_;
  int64_t blocks_;
  int64_t row_bytes_;  // of logits
  int64_t most_rows_;  // sequences or outputs, with padding

  std::unique_ptr<Reservation> message_, arena_, logits_, block_table_, window_table_, history_;
  Memory ids_, positions_, sampled_;
  Memory results_, faults_;  // shared with the host
  std::array<Slot, kStepSlots> slots_;
  StepMessage writer_;
  std::map<int64_t, Prepared> decode_steps_;  // by padded size
  std::list<Prepared> mixed_steps_;           // the latest used first
  LaunchCounters counters_;
  // Last, so that it waits for the device before anything above is freed.
  std::unique_ptr<Queue> queue_;
};

}  // namespace

std::unique_ptr<Runner> make_paged_runner(const std::shared_ptr<const Executable>& executable,
                                          const Capacity& capacity) {
  return std::make_unique<PagedRunner>(executable, capacity);
}

}  // namespace braze
