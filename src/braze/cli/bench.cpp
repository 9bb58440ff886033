// `braze bench`
#include "braze/cli/bench.h"

#include <nlohmann/json.hpp>

#include "braze/cli/tensor_files.h"
#include "braze/plan/inspect.h"
#include "braze/profiler/report.h"
#include "braze/profiler/timed_run.h"
#include "braze/runtime/generation/runner.h"
#include "braze/runtime/sample_inputs.h"
#include "braze/runtime/signature.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze::cli {
namespace {

struct Result {
  Timing timing;
  SymbolValues symbols;
  int64_t launches = 0;
};

SymbolValues choose_dims(const EntryPoint& entry, SymbolValues dims) {
  const SymbolValues& typical = entry.buckets.front().typical;
  for (const SymbolInfo& symbol : entry.symbols) {
    if (const auto found = typical.find(symbol.name); found != typical.end()) dims.insert(*found);
  }
  return bind_symbols(entry, dims);
}

Result time_run(const Model& model, const TimedInputs& timed) {
  TimedRun run(model, timed);
  return {run.time(), timed.name.empty() ? run.symbols() : timed.dims, run.launches()};
}

// With the sampler, as generating runs it.
Result time_step(const Model& model, const TimedInputs& timed) {
  const auto [timing, launches] = make_runner(model.executable(), model.capacity())
                                      ->time_step(timed.sequences, timed.cached, TimedRun::kBudgetSeconds);
  return {timing, timed.dims, launches};
}

}  // namespace

TimedInputs choose_inputs(const Model& model, const BenchCommand& command) {
  const Plan& plan = model.artifact().plan();
  if (model.is_language_model()) {
    if (!command.inputs.empty())
      fail("a language model is timed on made-up inputs. Give --dim and --cached, not --input.");
    return language_inputs(plan, command.entry.empty() ? kDecodeEntry : command.entry, command.dims,
                           command.cached.value_or(0));
  }
  if (command.cached) fail("--cached is for a language model, and this model has no KV cache. Leave it out.");
  const EntryPoint& entry = command.entry.empty() ? model.entry_point() : entry_named(plan, command.entry);
  return {&entry, command.inputs.empty() ? sample_inputs(entry, choose_dims(entry, command.dims))
                                         : read_inputs(entry.inputs, command.inputs)};
}

void execute(const BenchCommand& command) {
  const Model model = Model::load(command.artifact, command.device);
  const TimedInputs timed = choose_inputs(model, command);
  const bool is_step = timed.name == kDecodeEntry;
  const auto [timing, symbols, launches] = is_step ? time_step(model, timed) : time_run(model, timed);

  const std::string device = device_name(model.device(), command.device);
  const char* method = model.device().is_gpu() ? "CUDA graph replays between device events" : "wall clock";
  if (!command.json) {
    const std::string run = is_step ? "step" : model.is_language_model() ? "run of " + timed.name : "run";
    fmt::print("{} a {}{}{}{}, on {}\n", format_time(timing.median), run, symbols.empty() ? "" : " at ",
               to_string(symbols), timed.sequences == 0 ? "" : fmt::format(" with {} tokens cached", timed.cached),
               device);
    fmt::print("{} launches; the median of {} samples from {} to {}, by {}\n", launches, timing.samples,
               format_time(timing.fastest), format_time(timing.slowest), method);
    return;
  }
  nlohmann::json report{{"target", model.artifact().plan().target},
                        {"device", device},
                        {"method", method},
                        {"dims", symbols},
                        {"launches", launches},
                        {"samples", timing.samples},
                        {"median_us", timing.median},
                        {"min_us", timing.fastest},
                        {"max_us", timing.slowest}};
  if (model.is_language_model()) report.update({{"entry", timed.name}, {"cached", timed.cached}});
  fmt::print("{}\n", report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace braze::cli
