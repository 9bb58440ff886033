// Speculative decoding: guesses at a sequence's next tokens, which one step then checks together. A guess is accepted
// exactly when it is the token that sampling chooses, so drafts change no output.
#pragma once

#include <memory>
#include <span>

#include "braze/engine/request.h"
#include "braze/plan/step_abi.h"

namespace braze::engine {

constexpr int64_t kMostDraftTokens = 16;

// One sequence's.
class Draft {
 public:
  virtual ~Draft() = default;
  // Whether `start` might give any token. `ids` only ever grows.
  virtual bool may_guess(std::span<const int64_t> ids) = 0;
  // All of a step's drafts are started before any is finished, so that a model can batch them.
  virtual void start(std::span<const int64_t> ids, const RowSettings& settings, int64_t tokens) = 0;
  // At most so many.
  virtual TokenIds finish() = 0;
};

class Drafter {
 public:
  virtual ~Drafter() = default;
  virtual std::unique_ptr<Draft> open(const std::string& cache_salt) = 0;
  // Of guessing a token, in steps of the model that checks it.
  virtual double cost() const = 0;
};

// Continues the latest earlier place where the sequence's last few tokens stand.
std::unique_ptr<Drafter> make_lookup_drafter();

class Engine;
// Samples from a smaller model with the same noise, so that the two agree where their distributions do. It
// guesses no id past the larger one's `vocabulary`.
std::unique_ptr<Drafter> make_model_drafter(std::shared_ptr<Engine> engine, double cost, int64_t vocabulary);

// How a loaded model drafts.
struct Speculation {
  std::unique_ptr<Drafter> drafter;  // null if it doesn't
  int64_t tokens = 0;                // in each draft. With 0, as many as pay
};

// How likely a guess is to be accepted, by those so far.
class Acceptance {
 public:
  void record(int64_t accepted, int64_t drafted);
  // After a token with no draft: text changes, so a low rate is tried again in time.
  void rest();
  // How many guesses are each likelier to be reached and accepted than `cost`.
  int64_t worthwhile_tokens(double cost) const;

 private:
  static constexpr double kUnknown = 0.6;
  double rate_ = kUnknown;
};

}  // namespace braze::engine
