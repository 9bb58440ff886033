// `braze bench`
#include "braze/cli/bench.h"

#include <nlohmann/json.hpp>

#include "braze/cli/tensor_files.h"
#include "braze/plan/inspect.h"
#include "braze/profiler/report.h"
#include "braze/profiler/timed_run.h"
#include "braze/runtime/sample_inputs.h"
#include "braze/runtime/signature.h"
#include "braze/support/error.h"

namespace braze::cli {

std::vector<Tensor> choose_inputs(const EntryPoint& entry, const BenchCommand& command) {
  if (!command.inputs.empty()) return read_inputs(entry.inputs, command.inputs);
  SymbolValues dims = command.dims;
  const SymbolValues& typical = entry.buckets.front().typical;
  for (const SymbolInfo& symbol : entry.symbols) {
    if (const auto found = typical.find(symbol.name); found != typical.end()) dims.insert(*found);
  }
  return sample_inputs(entry, bind_symbols(entry, dims));
}

void execute(const BenchCommand& command) {
  const Model model = Model::load(command.artifact, command.device);
  TimedRun run(model, choose_inputs(model.entry_point(), command));
  const Timing timing = run.time();
  const SymbolValues& symbols = run.symbols();
  const int64_t launches = run.launches();

  const std::string device = device_name(model.device(), command.device);
  const char* method = model.device().is_gpu() ? "CUDA graph replays between device events" : "wall clock";
  if (!command.json) {
    fmt::print("{} a run{}{}, on {}\n", format_time(timing.median), symbols.empty() ? "" : " at ", to_string(symbols),
               device);
    fmt::print("{} launches; the median of {} samples from {} to {}, by {}\n", launches, timing.samples,
               format_time(timing.fastest), format_time(timing.slowest), method);
    return;
  }
  const nlohmann::json report{{"target", model.artifact().plan().target},
                              {"device", device},
                              {"method", method},
                              {"dims", symbols},
                              {"launches", launches},
                              {"samples", timing.samples},
                              {"median_us", timing.median},
                              {"min_us", timing.fastest},
                              {"max_us", timing.slowest}};
  fmt::print("{}\n", report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace braze::cli
