// What Model's and Session's calls share, as clients of the engine.
#pragma once

#include <deque>

#include "braze/engine/engine.h"
#include "braze/runtime/generate_options.h"

namespace braze {

engine::Request request_for(TokenIds prompt, const GenerateOptions& options);

// A client whose events are read one by one.
class EventReader {
 public:
  explicit EventReader(std::shared_ptr<engine::Engine> engine) : client_(std::move(engine)) {}

  engine::Client& client() { return client_; }
  // Some request must be unfinished.
  engine::Event next(const InterruptCheck& check_interrupt);
  // Submits a request for logits, and waits. Events of earlier requests are dropped.
  Tensor logits(engine::Request request, const InterruptCheck& check_interrupt);

 private:
  engine::Client client_;
  std::deque<engine::Event> taken_;
};

// Returns whether the event had a new token.
bool add_to(Completion& completion, engine::Event& event);

}  // namespace braze
