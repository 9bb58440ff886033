// `braze compile` and `braze check`
#include <filesystem>
#include <utility>

#include "braze/cli/commands.h"
#include "braze/cli/helper.h"
#include "braze/compiler/progress_display.h"
#include "braze/support/error.h"
#include "braze/support/npy.h"
#include "braze/support/text.h"

namespace braze::cli {
namespace {

void show_layers(const QuantizeReport& report, const Reporter& reporter) {
  for (const QuantizedLayer& layer : report.quantized) {
    reporter.note(fmt::format("  {:6.2f}% error  {} [{}, {}]: {}", 100 * layer.error, in_quotes(layer.weight),
                              layer.channels, layer.depth, layer.format));
  }
  for (const UnquantizedLayer& layer : report.left_alone) {
    const std::string subject = layer.weight.empty() ? "node " + in_quotes(layer.node) : in_quotes(layer.weight);
    reporter.note(fmt::format("     left alone  {}: {}", subject, layer.reason));
  }
}

// The first file of each name is in the first sample, and so on.
void read_samples(const CompileCommand& command, const std::string& model, CompileOptions& options) {
  if (!options.calibrate.empty() && options.calibrate != "self" && options.calibrate != "none") {
    options.calibration_text = tokenize_file(model, std::exchange(options.calibrate, ""));
  }
  std::map<std::string, size_t> counts;
  for (const auto& [name, path] : command.samples) {
    options.calibration_inputs.resize(std::max(options.calibration_inputs.size(), counts[name] + 1));
    options.calibration_inputs[counts[name]++][name] = read_npy(path);
  }
}

}  // namespace

void execute(const CompileCommand& command) {
  ProgressDisplay display;
  CompileOptions options = command.options;
  options.reporter = display.reporter();
  const std::string model = model_path(command.model);
  read_samples(command, model, options);
  const CompileReport report = compile({.path = model}, command.output, options);
  if (!std::filesystem::is_directory(model)) show_layers(report.quantization, options.reporter);
  options.reporter.note(fmt::format("wrote {} for {} in {:.1f} s: {}, {} launches", command.output, report.target,
                                    report.seconds, format_bytes(report.artifact_bytes), report.launches));
  if (command.json) fmt::print("{}\n", report.to_json());
}

void execute(const CheckCommand& command) {
  const std::vector<std::string> problems = check({.path = model_path(command.model)}, command.dims);
  if (problems.empty()) return fmt::print("Braze supports everything in {}.\n", in_quotes(command.model));
  unsupported("Braze can't compile {}:\n  {}\nExport the model without {}.", in_quotes(command.model),
              join(problems, "\n  ", printable), problems.size() == 1 ? "this" : "these");
}

}  // namespace braze::cli
