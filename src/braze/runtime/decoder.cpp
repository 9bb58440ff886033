#include "braze/runtime/decoder.h"

#include <algorithm>
#include <utility>

#include "braze/runtime/nvtx.h"
#include "braze/runtime/signature.h"
#include "braze/support/text.h"

namespace braze {
namespace {

// The lengths of prompts that a decoder keeps prepared.
constexpr size_t kMaxSchedules = 32;
constexpr int64_t kIdBytes = sizeof(int32_t);

SamplerSettings settings_of(const Sampling& sampling) {
  const bool is_random = sampling.top_k || sampling.top_p || sampling.min_p || sampling.seed;
  // So that it makes neither infinities nor NaNs in f32.
  const double penalty = std::clamp(sampling.repetition_penalty.value_or(1), 1e-20, 1e20);
  return {sampling.temperature.value_or(is_random ? 1 : 0), static_cast<double>(sampling.top_k.value_or(0)),
          sampling.top_p.value_or(1), sampling.min_p.value_or(0), penalty};
}

}  // namespace

Decoder::Decoder(std::shared_ptr<const Executable> executable, int64_t sequences)
    : executable_(std::move(executable)),
      plan_(executable_->artifact->plan()),
      model_(language_model_of(plan_)),
      prefill_(entry_named(plan_, kPrefillEntry)),
      decode_(entry_named(plan_, kDecodeEntry)),
      head_(entry_named(plan_, kHeadEntry)),
      sample_(entry_named(plan_, kSampleEntry)),
      sequences_(sequences),
      hidden_row_bytes_(bytes_of_rows(head_.inputs.at(0).type, 1)),
      sizes_(plan_, sequences),
      cache_(*executable_, sequences),
      arena_(allocate(sizes_.arena)),
      hidden_(allocate(sizes_.hidden)),
      head_input_(allocate(sizes_.head_input)),
      logits_(allocate(sizes_.logits)),
      ids_(allocate(std::max(most_rows(prefill_), sequences) * kIdBytes)),
      places_(allocate(sequences * 2 * kIdBytes)),
      seeds_(allocate(sequences * int64_t{sizeof(uint64_t)})),
      settings_(allocate(sizeof(SamplerSettings))),
      seen_(allocate(sequences * seen_words(model_.vocabulary) * int64_t{sizeof(uint32_t)})),
      recent_(executable_->device.allocate_shared(sequences * kRecentTokens * kIdBytes)),
      queue_(executable_->device.make_queue()) {
  for (const EntryPoint& entry : plan_.entry_points) fault_count_ = std::max(fault_count_, entry.fault_sites.size());
  faults_ = executable_->device.allocate_shared(static_cast<int64_t>(fault_count_ * sizeof(Fault)));
  for (std::unique_ptr<Fence>& fence : fences_) fence = queue_->make_fence();
}

void Decoder::catch_up(Transcript& transcript, int64_t sequence, const InterruptCheck& check_interrupt) {
  if (transcript.has_logits) return;
  const std::span<const int64_t> ids = transcript.ids;
  const int64_t last = std::ssize(ids) - 1;
  if (transcript.cached >= last) {
    set_batch(std::array{Row{sequence, last, ids.back()}}, {});
    step();
  } else {
    const int64_t chunk = most_rows(prefill_);
    int64_t position = transcript.cached;
    for (; position + chunk <= last; position += chunk) {
      // A chunk behind, so that the device has work meanwhile.
      const int64_t work = prefill(ids.subspan(position, chunk), sequence, position);
      if (position > transcript.cached) wait_for(work - 1);
      if (check_interrupt) check_interrupt();
    }
    prefill(ids.subspan(position), sequence, position);
    head(last - position, 1, logits_);
  }
  transcript.cached = last + 1;
  transcript.has_logits = true;
}

void Decoder::set_batch(std::span<const Row> rows, const Sampling& sampling) {
  staged_ids_.clear();
  staged_places_.clear();
  staged_seeds_.clear();
  staged_seen_.clear();
  for (const Row& row : rows) {
    BRAZE_ASSERT(row.sequence < sequences_ && row.position < model_.max_context);
    staged_ids_.push_back(static_cast<int32_t>(row.id));
    staged_places_.push_back(static_cast<int32_t>(row.sequence));
    staged_places_.push_back(static_cast<int32_t>(row.position));
    staged_seeds_.push_back(row.seed);
    if (!sampling.has_penalty()) continue;
    const size_t first = staged_seen_.size();
    staged_seen_.resize(first + seen_words(model_.vocabulary));
    for (const int64_t id : row.ids) staged_seen_[first + id / 32] |= 1U << id % 32;
  }
  batch_ = std::ssize(rows);
  // The host's memory isn't pinned, so each copy has read it by the time that it returns.
  submit([&](Stream stream) {
    upload<int32_t>(ids_, staged_ids_, stream);
    upload<int32_t>(places_, staged_places_, stream);
    upload<uint64_t>(seeds_, staged_seeds_, stream);
    upload<double>(settings_, settings_of(sampling), stream);
    if (sampling.has_penalty()) upload<uint32_t>(seen_, staged_seen_, stream);
  });
}

int64_t Decoder::step() {
  const NvtxRange range("step");
  StepGraph& graph = step_for(batch_);
  const auto launch_all = [&](Stream stream) { launch_step(graph, places_, stream); };
  if (!graph.recording) {
    graph.recording = queue_->record(std::cref(launch_all));
    if (graph.recording) ++counters_.graphs_recorded;
  }
  int64_t work = 0;
  submit([&](Stream stream) {
    if (graph.recording) {
      graph.recording->replay(stream);
      ++counters_.graph_replays;
    } else {
      launch_all(stream);
      counters_.direct_launches += launches_per_step();
    }
    work = mark(stream);
  });
  return work;
}

int64_t Decoder::sample() {
  Schedule& schedule = schedule_for(sample_, batch_);
  int64_t work = 0;
  submit([&](Stream stream) {
    launch_sample(schedule, places_, stream);
    work = mark(stream);
  });
  counters_.direct_launches += schedule.launches();
  return work;
}

void Decoder::wait_for(int64_t work) { fences_[work % kRecentTokens]->wait(); }

int64_t Decoder::token(size_t row, int64_t position) const {
  return reinterpret_cast<const int32_t*>(recent_.get())[row * kRecentTokens + position % kRecentTokens];
}

void Decoder::synchronize() {
  queue_->synchronize();
  for (Fault& fault : std::span(reinterpret_cast<Fault*>(faults_.get()), fault_count_)) {
    if (std::exchange(fault.raised, 0) != 0) internal_error("the index {} was out of range in generating", fault.index);
  }
}

Tensor Decoder::last_logits() {
  Tensor logits(DType::kF32, {model_.vocabulary});
  download(logits.mutable_data(), logits_, logits.byte_size());
  return logits;
}

Tensor Decoder::all_logits(std::span<const int64_t> ids, const InterruptCheck& check_interrupt) {
  const int64_t count = std::ssize(ids);
  const int64_t row_bytes = bytes_of_rows(head_.outputs.at(0).type, 1);
  const int64_t chunk = most_rows(prefill_);
  const int64_t group = std::min(most_rows(head_), count);
  Tensor logits(DType::kF32, {count, model_.vocabulary});
  const Memory on_device = allocate(group * row_bytes);
  for (int64_t position = 0; position < count; position += chunk) {
    const int64_t tokens = std::min(chunk, count - position);
    prefill(ids.subspan(position, tokens), 0, position);
    for (int64_t first = 0; first < tokens; first += group) {
      const int64_t rows = std::min(group, tokens - first);
      head(first, rows, on_device);
      download(logits.mutable_data() + (position + first) * row_bytes, on_device, rows * row_bytes);
      if (check_interrupt) check_interrupt();
    }
  }
  return logits;
}

Timing Decoder::time_step(int64_t cached, double budget_seconds) {
  synchronize();
  cache_.fill_with_noise();
  std::vector<Row> rows;
  for (int64_t i = 0; i < sequences_; ++i) rows.push_back({i, cached, i % model_.vocabulary});
  set_batch(rows, {});
  StepGraph& graph = step_for(batch_);
  const Memory unread_places = allocate(batch_ * 2 * kIdBytes);
  return measure(
      *queue_, [&](Stream stream) { launch_step(graph, unread_places, stream); }, budget_seconds);
}

int64_t Decoder::launches_per_step() {
  const StepGraph& graph = step_for(batch_);
  return graph.decode.launches() + graph.sample.launches();
}

Memory Decoder::allocate(int64_t bytes) const {
  try {
    return executable_->device.allocate(bytes, "intermediate tensors");
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(error.shortage(),
                      fmt::format("The KV cache takes {}. Free some, or compile with a lower --max-context or "
                                  "--max-sequences, or with --quantize.",
                                  format_bytes(sizes_.cache)));
  }
}

Schedule Decoder::prepare(const EntryPoint& entry, int64_t rows) {
  Schedule schedule(*executable_, entry, extents_of(entry.inputs, symbols_for_rows(entry, rows)));
  ++counters_.shapes_prepared;
  // Rare: a bucket's largest shape nearly always has its largest arena.
  if (schedule.arena_bytes() > sizes_.arena) {
    synchronize();
    arena_ = allocate(schedule.arena_bytes());
    sizes_.arena = schedule.arena_bytes();
    for (auto& [batch, graph] : steps_) graph.recording.reset();
  }
  return schedule;
}

Schedule& Decoder::schedule_for(const EntryPoint& entry, int64_t rows) {
  const auto found = std::ranges::find_if(schedules_, [&](const auto& known) {
    return known.first == &entry && known.second.input_extents().front().front() == rows;
  });
  if (found != schedules_.end()) {
    schedules_.splice(schedules_.begin(), schedules_, found);
  } else {
    schedules_.emplace_front(&entry, prepare(entry, rows));
    if (schedules_.size() > kMaxSchedules) schedules_.pop_back();
  }
  return schedules_.front().second;
}

Decoder::StepGraph& Decoder::step_for(int64_t batch) {
  if (!steps_.contains(batch)) steps_.emplace(batch, StepGraph{prepare(decode_, batch), prepare(sample_, batch)});
  return steps_.at(batch);
}

int64_t Decoder::mark(Stream stream) {
  fences_[marks_ % kRecentTokens]->set(stream);
  return marks_++;
}

int64_t Decoder::prefill(std::span<const int64_t> chunk, int64_t sequence, int64_t position) {
  const NvtxRange range("prefill");
  BRAZE_ASSERT(sequence < sequences_ && position + std::ssize(chunk) <= model_.max_context);
  Schedule& schedule = schedule_for(prefill_, std::ssize(chunk));
  staged_ids_.assign(chunk.begin(), chunk.end());
  int64_t work = 0;
  submit([&](Stream stream) {
    upload<int32_t>(ids_, staged_ids_, stream);
    upload<int32_t>(places_, std::array{static_cast<int32_t>(sequence), static_cast<int32_t>(position)}, stream);
    launch(schedule, {ids_.get(), places_.get()}, {hidden_.get()}, stream);
    work = mark(stream);
  });
  counters_.direct_launches += schedule.launches();
  return work;
}

void Decoder::head(int64_t first_row, int64_t rows, const Memory& logits) {
  Schedule& schedule = schedule_for(head_, rows);
  submit([&](Stream stream) {
    // A copy, since a row within `hidden` need not be aligned.
    queue_->copy(head_input_.get(), hidden_.get() + first_row * hidden_row_bytes_, rows * hidden_row_bytes_,
                 Queue::Direction::kWithinDevice, stream);
    launch(schedule, {head_input_.get()}, {logits.get()}, stream);
  });
  counters_.direct_launches += schedule.launches();
}

void Decoder::launch(Schedule& schedule, std::initializer_list<std::byte*> inputs,
                     std::initializer_list<std::byte*> outputs, Stream stream) {
  schedule.launch({inputs, outputs, arena_.get(), reinterpret_cast<Fault*>(faults_.get()), cache_.addresses()}, stream);
}

void Decoder::launch_sample(Schedule& schedule, const Memory& next_places, Stream stream) {
  launch(schedule, {logits_.get(), places_.get(), seeds_.get(), settings_.get(), seen_.get()},
         {ids_.get(), next_places.get(), recent_.get(), seen_.get()}, stream);
}

void Decoder::launch_step(StepGraph& graph, const Memory& next_places, Stream stream) {
  launch(graph.decode, {ids_.get(), places_.get()}, {logits_.get()}, stream);
  launch_sample(graph.sample, next_places, stream);
}

void Decoder::download(void* to, const Memory& from, int64_t bytes) {
  submit([&](Stream stream) { queue_->copy(to, from.get(), bytes, Queue::Direction::kToHost, stream); });
  synchronize();
}

}  // namespace braze
