// A format-1 model's cache is a slab: a pool with one page a sequence. Its `prefill` takes one sequence, and its
// sampler one set of options. So a step runs as several, one after another, and the host waits for each.
#include <algorithm>
#include <array>
#include <map>

#include "braze/runtime/context.h"
#include "braze/runtime/generation/runner.h"
#include "braze/runtime/signature.h"

namespace braze {
namespace {

using engine::Piece;
using Settings = std::array<double, 3>;  // the temperature, top-k and top-p

constexpr int64_t kWordBytes = sizeof(int32_t);
// The sampler keeps so many of each row's latest tokens for the host, each at its position modulo this.
constexpr int64_t kRecentTokens = 4;

Settings settings_of(const Piece& piece) {
  const RowSettings& settings = piece.job->settings;
  return {settings.temperature, static_cast<double>(settings.top_k), settings.top_p};
}

class SlabRunner final : public Runner {
 public:
  SlabRunner(const std::shared_ptr<const Executable>& source, const Capacity& chosen)
      : Runner(source, chosen),
        prefill_(source, entry_with_ports(plan(), kPrefillEntry, "ids places", 1), kv_pool().cache()),
        decode_(source, entry_with_ports(plan(), kDecodeEntry, "ids places", 1), kv_pool().cache()),
        head_(source, entry_with_ports(plan(), kHeadEntry, "hidden", 1), kv_pool().cache()),
        sample_(source, entry_with_ports(plan(), kSampleEntry, "logits places seeds settings", 3), kv_pool().cache()),
        chunk_(most_rows(prefill_.entry)),
        sequences_(std::min(chosen.max_sequences, chunk_)),
        hidden_bytes_(bytes_of_rows(head_.entry.inputs.front().type, 1)),
        row_bytes_(bytes_of_rows(head_.entry.outputs.front().type, 1)),
        ids_(allocate(chunk_ * kWordBytes)),
        places_(allocate(sequences_ * 2 * kWordBytes)),
        seeds_(allocate(sequences_ * int64_t{sizeof(uint64_t)})),
        settings_(allocate(sizeof(Settings))),
        next_ids_(allocate(sequences_ * kWordBytes)),
        next_places_(allocate(sequences_ * 2 * kWordBytes)),
        hidden_(allocate(chunk_ * hidden_bytes_)),
        logits_(source->device.reserve(most_outputs(sequences_) * row_bytes_, "the logits")),
        recent_(source->device.allocate_shared(sequences_ * kRecentTokens * kWordBytes)),
        queue_(source->device.make_queue()) {}

  Setup setup() const override {
    engine::ModelTraits model = plain_traits();
    model.has_full_sampler = false;
    return {model, {sequences_, chunk_, most_outputs(sequences_)}, /*caches_prefixes=*/false};
  }

  void submit(const engine::Step& step) override {
    results_.assign(step.outputs, {});
    std::map<Settings, std::vector<const Piece*>> batches;
    try {
      for (const Piece& piece : step.pieces) {
        if (piece.count == 1 && piece.outputs == 1 && !piece.job->logits) {
          batches[settings_of(piece)].push_back(&piece);
        } else {
          run_chunk(piece);
        }
      }
      for (const auto& [settings, batch] : batches) {
        set_batch(batch);
        on_stream([&, rows = std::ssize(batch)](Stream stream) { decode(rows, stream); });
        read_tokens(batch);
      }
    } catch (...) {
      queue_->synchronize();
      throw;
    }
  }

  void wait(const engine::Step& /*step*/) override {
    queue_->synchronize();
    for (Part* part : {&prefill_, &decode_}) part->context.check_faults();
  }

  const RowResult& result(const engine::Step& /*step*/, int64_t row) const override { return results_[row]; }

  LaunchCounters counters() const override {
    LaunchCounters sum;
    for (const Part* part : {&prefill_, &decode_, &head_, &sample_}) sum.add(part->context.counters());
    return sum;
  }

 private:
  struct Part {
    Part(const std::shared_ptr<const Executable>& executable, const EntryPoint& point, const KvCache& cache)
        : entry(point), context(executable, point, std::shared_ptr<const KvCache>(executable, &cache)) {}

    void enqueue(int64_t rows, std::initializer_list<std::byte*> in, std::initializer_list<std::byte*> out,
                 Stream stream) {
      const SymbolValues symbols = symbols_for_rows(entry, rows);
      const std::vector<Extents> in_extents = extents_of(entry.inputs, symbols);
      const std::vector<Extents> out_extents = extents_of(entry.outputs, symbols);
      const auto views = [](std::span<std::byte* const> data, std::span<const Port> ports,
                            std::span<const Extents> of) {
        std::vector<TensorView> all;
        for (size_t i = 0; i < ports.size(); ++i) all.push_back({data[i], ports[i].type.dtype, of[i]});
        return all;
      };
      context.enqueue(views(in, entry.inputs, in_extents), views(out, entry.outputs, out_extents), stream);
    }

    const EntryPoint& entry;
    Context context;
  };

  Queue::Work repeatable(const engine::Step& step) override {
    std::vector<const Piece*> batch;
    for (const Piece& piece : step.pieces) batch.push_back(&piece);
    set_batch(batch);
    return [this, rows = step.tokens](Stream stream) { decode(rows, stream); };
  }
  Queue& queue() override { return *queue_; }

  Memory allocate(int64_t bytes) const { return executable().device.allocate(bytes, "intermediate tensors"); }
  void on_stream(const Queue::Work& work) { queue_->submit(queue_->own_stream(), work); }

  // The host's memory isn't pinned, so the copy has read it by the time that it returns.
  void upload(const Memory& to, const auto& values) {
    const std::span bytes = std::as_bytes(std::span(values));
    on_stream([&](Stream stream) {
      queue_->copy(to.get(), bytes.data(), std::ssize(bytes), Queue::Direction::kToDevice, stream);
    });
  }

  void run_chunk(const Piece& piece) {
    const auto ids = piece.sequence->ids.begin();
    upload(ids_, std::vector<int32_t>(ids + piece.start, ids + piece.end()));
    upload(places_, std::array{piece.sequence->table.pages.front(), static_cast<int32_t>(piece.start)});
    on_stream([&](Stream stream) {
      prefill_.enqueue(piece.count, {ids_.get(), places_.get()}, {hidden_.get()}, stream);
    });
    for (int64_t left = piece.outputs, rows = 0; left > 0; left -= rows) {
      rows = std::min(left, most_rows(head_.entry));
      logits_->grow(rows * row_bytes_);
      on_stream([&](Stream stream) {
        head_.enqueue(rows, {hidden_.get() + (piece.count - left) * hidden_bytes_}, {logits_->get()}, stream);
        if (!piece.job->logits) return;
        std::byte* to = piece.job->logits->mutable_data() + (piece.end() - left - piece.job->first_output) * row_bytes_;
        queue_->copy(to, logits_->get(), rows * row_bytes_, Queue::Direction::kToHost, stream);
      });
    }
    if (piece.outputs == 0 || piece.job->logits) return;
    const std::array alone{&piece};
    set_batch(alone);
    on_stream([&](Stream stream) { sample(1, stream); });
    read_tokens(alone);
  }

  // For the last token of each piece.
  void set_batch(std::span<const Piece* const> batch) {
    std::vector<int32_t> ids;
    std::vector<int32_t> places;
    std::vector<uint64_t> seeds;
    for (const Piece* piece : batch) {
      ids.push_back(static_cast<int32_t>(piece->sequence->ids[piece->end() - 1]));
      places.insert(places.end(), {piece->sequence->table.pages.front(), static_cast<int32_t>(piece->end() - 1)});
      seeds.push_back(piece->job->settings.seed);
    }
    logits_->grow(std::ssize(batch) * row_bytes_);
    upload(ids_, ids);
    upload(places_, places);
    upload(seeds_, seeds);
    upload(settings_, settings_of(*batch.front()));
  }

  void decode(int64_t rows, Stream stream) {
    decode_.enqueue(rows, {ids_.get(), places_.get()}, {logits_->get()}, stream);
    sample(rows, stream);
  }

  void sample(int64_t rows, Stream stream) {
    sample_.enqueue(rows, {logits_->get(), places_.get(), seeds_.get(), settings_.get()},
                    {next_ids_.get(), next_places_.get(), recent_.get()}, stream);
  }

  void read_tokens(std::span<const Piece* const> batch) {
    queue_->synchronize();
    const auto* recent = reinterpret_cast<const int32_t*>(recent_.get());
    for (const Piece* piece : batch) {
      results_[piece->first_row].id = recent[piece->end() % kRecentTokens];
      recent += kRecentTokens;
    }
  }

  Part prefill_, decode_, head_, sample_;
  int64_t chunk_;
  int64_t sequences_;
  int64_t hidden_bytes_;  // of a row
  int64_t row_bytes_;     // of logits
  Memory ids_, places_, seeds_, settings_, next_ids_, next_places_, hidden_;
  std::unique_ptr<Reservation> logits_;
  Memory recent_;  // shared with the host
  std::vector<RowResult> results_;
  // Last, so that it waits for the device before anything above is freed.
  std::unique_ptr<Queue> queue_;
};

}  // namespace

std::unique_ptr<Runner> make_slab_runner(const std::shared_ptr<const Executable>& executable,
                                         const Capacity& capacity) {
  return std::make_unique<SlabRunner>(executable, capacity);
}

}  // namespace braze
