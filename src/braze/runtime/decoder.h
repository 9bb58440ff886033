// A language model's entry points, joined on fixed buffers around one KV cache.
//
// A step is decode and then sample, which leaves the next step's ids and places where decode reads them. So a step
// needs nothing from the host, and one recording serves all the steps of a batch size.
#pragma once

#include <array>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "braze/plan/language_model.h"
#include "braze/runtime/generate_options.h"
#include "braze/runtime/kv_cache.h"
#include "braze/runtime/schedule.h"
#include "braze/runtime/timing.h"

namespace braze {

// A sequence's tokens, and how far the device has got with them.
struct Transcript {
  TokenIds ids;
  int64_t cached = 0;       // the first so many are in the cache
  bool has_logits = false;  // all are, and the decoder's first row of logits is the last one's
};

// For one thread at a time. It trusts its caller to have checked ids and lengths.
class Decoder {
 public:
  // A member of the batch, by its latest token.
  struct Row {
    int64_t sequence = 0;
    int64_t position = 0;
    int64_t id = 0;
    uint64_t seed = 0;
    std::span<const int64_t> ids;  // all so far, for the repetition penalty
  };

  Decoder(std::shared_ptr<const Executable> executable, int64_t sequences);

  const Plan& plan() const { return plan_; }
  const LanguageModel& model() const { return model_; }
  bool is_gpu() const { return executable_->device.is_gpu(); }
  int64_t sequences() const { return sequences_; }
  LaunchCounters& counters() { return counters_; }

  // Enqueues what `transcript` lacks, up to its last token's logits. The batch must then be set again.
  void catch_up(Transcript& transcript, int64_t sequence, const InterruptCheck& check_interrupt);
  void set_batch(std::span<const Row> rows, const Sampling& sampling);
  // These two enqueue, and give the work a number. Numbers go up by one.
  int64_t step();
  int64_t sample();  // without decoding: from the logits of catch_up
  void wait_for(int64_t work);
  // Once its work has been waited for, and until kRecentTokens more are enqueued. -1 if the logits weren't finite.
  int64_t token(size_t row, int64_t position) const;

  // These wait.
  void synchronize();
  Tensor last_logits();                                                                    // f32[vocabulary]
  Tensor all_logits(std::span<const int64_t> ids, const InterruptCheck& check_interrupt);  // f32[ids, vocabulary]
  // Of a step that is replayed in place, with every sequence `cached` tokens long. It overwrites the cache.
  Timing time_step(int64_t cached, double budget_seconds);
  int64_t launches_per_step();

 private:
  struct StepGraph {
    Schedule decode;
    Schedule sample;
    std::unique_ptr<Recording> recording;
  };

  template <class Work>
  void submit(const Work& work) {
    queue_->submit(queue_->own_stream(), std::cref(work));
  }
  template <class T>
  void upload(const Memory& to, std::span<const T> values, Stream stream) {
    queue_->copy(to.get(), values.data(), std::ssize(values) * int64_t{sizeof(T)}, Queue::Direction::kToDevice, stream);
  }

  Memory allocate(int64_t bytes) const;
  Schedule prepare(const EntryPoint& entry, int64_t rows);
  Schedule& schedule_for(const EntryPoint& entry, int64_t rows);
  StepGraph& step_for(int64_t batch);
  int64_t mark(Stream stream);

  int64_t prefill(std::span<const int64_t> chunk, int64_t sequence, int64_t position);
  void head(int64_t first_row, int64_t rows, const Memory& logits);
  void launch(Schedule& schedule, std::initializer_list<std::byte*> inputs, std::initializer_list<std::byte*> outputs,
              Stream stream);
  void launch_sample(Schedule& schedule, const Memory& next_places, Stream stream);
  void launch_step(StepGraph& graph, const Memory& next_places, Stream stream);
  void download(void* to, const Memory& from, int64_t bytes);

  std::shared_ptr<const Executable> executable_;
  const Plan& plan_;
  const LanguageModel& model_;
  const EntryPoint& prefill_;
  const EntryPoint& decode_;
  const EntryPoint& head_;
  const EntryPoint& sample_;
  int64_t sequences_;
  int64_t hidden_row_bytes_;
  GenerationMemory sizes_;

  KvCache cache_;
  Memory arena_, hidden_, head_input_, logits_, ids_, places_, seeds_, settings_, seen_;
  Memory recent_, faults_;  // shared with the host
  size_t fault_count_ = 0;

  std::list<std::pair<const EntryPoint*, Schedule>> schedules_;  // of all but steps, the latest used first
  std::map<int64_t, StepGraph> steps_;                           // by batch size
  int64_t batch_ = 0;
  std::vector<int32_t> staged_ids_, staged_places_;
  std::vector<uint64_t> staged_seeds_;
  std::vector<uint32_t> staged_seen_;
  LaunchCounters counters_;

  std::array<std::unique_ptr<Fence>, kRecentTokens> fences_;  // by the work's number
  int64_t marks_ = 0;
  // Last, so that it waits for the device before anything above is freed.
  std::unique_ptr<Queue> queue_;
};

}  // namespace braze
