#include "braze/engine/drafter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "braze/engine/engine.h"
#include "braze/support/hash.h"

namespace braze::engine {
namespace {

class LookupDraft final : public Draft {
 public:
  bool may_guess(std::span<const int64_t> ids) override { return continuation(ids) != 0; }

  // A match that runs into the sequence's end goes on with the draft itself, as a repetition does.
  void start(std::span<const int64_t> ids, const RowSettings& /*settings*/, int64_t tokens) override {
    for (size_t from = continuation(ids); from != 0 && std::ssize(guesses_) < tokens; ++from) {
      guesses_.push_back(from < ids.size() ? ids[from] : int64_t{guesses_[from - ids.size()]});
    }
  }

  TokenIds finish() override { return std::exchange(guesses_, {}); }

 private:
  static constexpr std::array<size_t, 3> kLengths{8, 4, 2};

  // A collision costs no more than a wrong guess.
  static uint64_t key_of(std::span<const int64_t> run) {
    uint64_t hash = run.size();
    for (const int64_t id : run) hash = hash_combine(hash, static_cast<uint64_t>(id));
    return hash;
  }

  // The position after the longest match, or 0.
  size_t continuation(std::span<const int64_t> ids) {
    for (; indexed_ < ids.size(); ++indexed_) {
      for (const size_t length : kLengths) {
        if (length <= indexed_) ends_[key_of(ids.first(indexed_).last(length))] = indexed_;
      }
    }
    for (const size_t length : kLengths) {
      if (length > ids.size()) continue;
      if (const auto match = ends_.find(key_of(ids.last(length))); match != ends_.end()) return match->second;
    }
    return 0;
  }

  std::unordered_map<uint64_t, size_t> ends_;  // of the latest run with each key
  size_t indexed_ = 0;
  TokenIds guesses_;
};

class LookupDrafter final : public Drafter {
 public:
  std::unique_ptr<Draft> open(const std::string& /*cache_salt*/) override { return std::make_unique<LookupDraft>(); }
  double cost() const override { return 0; }
};

// A session of the smaller model. Whatever goes wrong there only leaves the draft short.
class ModelDraft final : public Draft {
 public:
  ModelDraft(std::shared_ptr<Engine> engine, int64_t vocabulary, std::string cache_salt)
      : client_(std::move(engine)), vocabulary_(vocabulary), cache_salt_(std::move(cache_salt)) {}

  bool may_guess(std::span<const int64_t> ids) override {
    const ModelTraits& model = client_.engine().model();
    for (; known_ < ids.size() && ids[known_] < model.vocabulary;) ++known_;
    return known_ == ids.size() && std::ssize(ids) < model.max_context;
  }

  void start(std::span<const int64_t> ids, const RowSettings& settings, int64_t tokens) override {
    Request request{.prompt = {ids.begin(), ids.end()},
                    .max_new_tokens = tokens,
                    .stop_ids = TokenIds(),
                    .cache_salt = cache_salt_,
                    .is_session = true};
    if (settings.temperature > 0)
      request.sampling = {settings.temperature, settings.top_k, settings.top_p, settings.seed};
    request_ = client_.submit(std::move(request));
  }

  TokenIds finish() override {
    constexpr std::chrono::seconds kPatience{5};
    TokenIds guesses;
    for (std::vector<Event> events; !(events = client_.take(kPatience)).empty();) {
      for (const Event& event : events) {
        if (event.request != request_) continue;
        if (event.id) guesses.push_back(std::min(*event.id, vocabulary_ - 1));
        if (event.reason != FinishReason::kUnfinished) return guesses;
      }
    }
    return guesses;
  }

 private:
  Client client_;
  int64_t vocabulary_;
  std::string cache_salt_;
  size_t known_ = 0;  // of the sequence's ids, those that the smaller model has too
  RequestId request_ = 0;
};

class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(std::shared_ptr<Engine> engine, double cost, int64_t vocabulary)
      : engine_(std::move(engine)), cost_(cost), vocabulary_(vocabulary) {}
  std::unique_ptr<Draft> open(const std::string& cache_salt) override {
    return std::make_unique<ModelDraft>(engine_, vocabulary_, cache_salt);
  }
  double cost() const override { return cost_; }

 private:
  std::shared_ptr<Engine> engine_;
  double cost_;
  int64_t vocabulary_;
};

}  // namespace

std::unique_ptr<Drafter> make_lookup_drafter() { return std::make_unique<LookupDrafter>(); }

std::unique_ptr<Drafter> make_model_drafter(std::shared_ptr<Engine> engine, double cost, int64_t vocabulary) {
  return std::make_unique<ModelDrafter>(std::move(engine), cost, vocabulary);
}

// Guesses after the first wrong one say nothing.
void Acceptance::record(int64_t accepted, int64_t drafted) {
  constexpr double kWeight = 0.2;
  if (accepted < drafted) rate_ -= kWeight * rate_;
  for (int64_t i = 0; i < accepted; ++i) rate_ += kWeight * (1 - rate_);
}

void Acceptance::rest() {
  constexpr double kRecovery = 0.002;
  rate_ += kRecovery * (1 - rate_);
}

int64_t Acceptance::worthwhile_tokens(double cost) const {
  constexpr int64_t kLongest = 8;
  int64_t tokens = 0;
  while (tokens < kLongest && std::pow(rate_, tokens + 1) > cost) ++tokens;
  return tokens;
}

}  // namespace braze::engine
