// `braze generate`
#include <chrono>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "braze/cli/commands.h"
#include "braze/runtime/model.h"
#include "braze/support/text.h"

namespace braze::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Json = nlohmann::ordered_json;

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

struct Arrivals {
  Clock::time_point start = Clock::now();
  Clock::time_point first = start;
  Clock::time_point last = start;
  int64_t count = 0;

  void add() {
    last = Clock::now();
    if (count++ == 0) first = last;
  }
};

Json describe(const std::vector<Completion>& completions, const Arrivals& arrivals) {
  Json ids = Json::array();
  Json reasons = Json::array();
  for (const Completion& completion : completions) {
    ids.push_back(completion.ids);
    reasons.push_back(name_of(completion.reason));
  }
  const double decoding = seconds_between(arrivals.first, arrivals.last);
  return {{"ids", completions.size() == 1 ? ids.front() : ids},
          {"finish_reason", completions.size() == 1 ? reasons.front() : reasons},
          {"new_tokens", arrivals.count},
          {"seconds", seconds_between(arrivals.start, arrivals.last)},
          {"first_token_seconds", arrivals.count > 0 ? Json(seconds_between(arrivals.start, arrivals.first)) : Json()},
          {"tokens_per_second", decoding > 0 ? Json(static_cast<double>(arrivals.count - 1) / decoding) : Json()}};
}

}  // namespace

void execute(const GenerateCommand& command) {
  const Model model = Model::load(command.artifact, command.device);
  const bool streams = !command.json && command.prompts.size() == 1;
  Arrivals arrivals;
  const std::vector<Completion> completions = model.generate_batch(command.prompts, command.options, [&](Token token) {
    arrivals.add();
    if (!streams) return true;
    fmt::print("{}{}", arrivals.count == 1 ? "" : ",", token.id);
    flush_output();
    return true;
  });
  if (command.json) return fmt::print("{}\n", describe(completions, arrivals).dump(2));
  for (const Completion& completion : completions) {
    fmt::print("{}\n", streams ? "" : join(completion.ids, ","));
    if (completion.reason != FinishReason::kContextFull) continue;
    fmt::print(stderr, "braze: it stopped at the end of the model's context of {} tokens, which --max-context sets.\n",
               model.capacity().max_context);
  }
}

}  // namespace braze::cli
