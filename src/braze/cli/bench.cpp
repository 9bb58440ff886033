// `braze bench`
#include <nlohmann/json.hpp>

#include "braze/cli/commands.h"
#include "braze/cli/tensor_files.h"
#include "braze/plan/inspect.h"
#include "braze/runtime/cpu/thread_pool.h"
#include "braze/runtime/gpu.h"
#include "braze/runtime/model.h"
#include "braze/runtime/sample_inputs.h"
#include "braze/runtime/signature.h"
#include "braze/runtime/timing.h"

namespace braze::cli {
namespace {

constexpr double kBudgetSeconds = 0.5;

std::vector<Tensor> choose_inputs(const EntryPoint& entry, const BenchCommand& command) {
  if (!command.inputs.empty()) return read_inputs(entry.inputs, command.inputs);
  SymbolValues dims = command.dims;
  const SymbolValues& typical = entry.buckets.front().typical;
  for (const SymbolInfo& symbol : entry.symbols) {
    if (const auto found = typical.find(symbol.name); found != typical.end()) dims.insert(*found);
  }
  return sample_inputs(entry, bind_symbols(entry, dims));
}

// Host tensors, and their copies on a device.
class DeviceTensors {
 public:
  DeviceTensors(Device& device, std::vector<Tensor> tensors) : tensors_(std::move(tensors)) {
    for (const Tensor& tensor : tensors_) {
      memory_.push_back(device.place(tensor.bytes(), "the inputs and outputs"));
      views_.push_back({memory_.back().get(), tensor.dtype(), tensor.extents()});
    }
  }
  std::span<const TensorView> views() const { return views_; }

 private:
  std::vector<Tensor> tensors_;
  std::vector<Memory> memory_;
  std::vector<TensorView> views_;
};

std::string device_name(const Model& model, int ordinal) {
  std::string why_not;
  if (model.device().is_gpu()) return find_gpu(ordinal, why_not).value().name;
  return fmt::format("the CPU, {} thread{}", cpu_thread_count(), cpu_thread_count() == 1 ? "" : "s");
}

std::string format_time(double microseconds) {
  return microseconds < 1000 ? fmt::format("{:.1f} us", microseconds) : fmt::format("{:.3f} ms", microseconds / 1000);
}

}  // namespace

void execute(const BenchCommand& command) {
  const Model model = Model::load(command.artifact, command.device);
  const std::vector<Tensor> host_inputs = choose_inputs(model.entry_point(), command);
  std::vector<Extents> extents;
  extents.reserve(host_inputs.size());
  for (const Tensor& input : host_inputs) extents.push_back(input.extents());
  const SymbolValues symbols = bind_symbols(model.entry_point(), extents);

  // A first, ordinary run shows that the inputs are valid, and how many launches they take.
  const std::unique_ptr<Context> context = model.make_context();
  const DeviceTensors outputs(model.device(), context->run(host_inputs));
  const DeviceTensors inputs(model.device(), host_inputs);
  const int64_t launches = context->counters().direct_launches;
  const Timing timing = measure(
      *model.device().make_queue(), [&](Stream stream) { context->enqueue(inputs.views(), outputs.views(), stream); },
      kBudgetSeconds);
  context->synchronize();

  const std::string device = device_name(model, command.device);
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
