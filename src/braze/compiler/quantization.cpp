#include "braze/compiler/quantization.h"

#include <algorithm>
#include <cmath>

#include "braze/compiler/calibration/calibrate.h"
#include "braze/compiler/calibration/divergence.h"
#include "braze/compiler/calibration/stored.h"
#include "braze/compiler/calibration/text.h"
#include "braze/frontends/checkpoint/import.h"
#include "braze/runtime/signature.h"
#include "braze/support/sha256.h"
#include "braze/support/text.h"

namespace braze {
namespace {

constexpr double kLongSeconds = 15;
constexpr double kMostMeasuringSeconds = 120;  // in a compile that is otherwise quick

bool is_head(const SourceNode& node) { return node.name == kHeadNode; }

bool is_gate(const SourceNode& node) { return node.op_type == kGateKind; }

std::string choose_calibration(const ImportedModel& model, const CompileOptions& options, const QuantizeMode& mode) {
  const bool has_text = !options.calibration_text.empty();
  const bool has_inputs = !options.calibration_inputs.empty();
  if (model.language_model && has_inputs) {
    fail("--input is for ONNX models. A checkpoint is calibrated on text of its own, or on --calibrate FILE.txt.");
  }
  if (!model.language_model && (has_text || options.calibrate == "self")) {
    fail("only a language model's checkpoint can be calibrated on text. Give this model samples with --input.");
  }
  if ((has_text || has_inputs) && !options.calibrate.empty()) {
    fail("--calibrate {} has no use for the samples that are given. Leave out one.", options.calibrate);
  }
  if (mode.is_float && (has_text || has_inputs || options.calibrate == "self")) {
    fail("--quantize {} takes no calibration: its scales come from each channel and each token.", mode.name);
  }
  if (has_text || has_inputs) return has_text ? "text" : "inputs";
  if (!options.calibrate.empty()) return options.calibrate;
  return model.language_model && mode.bits == 4 ? "self" : "none";
}

std::vector<Batch> checked_inputs(const Graph& graph, std::span<const std::map<std::string, Tensor>> samples) {
  EntryPoint entry{.symbols = graph.symbols, .checks = graph.checks};
  for (const GraphPort& port : graph.inputs)
    entry.inputs.push_back({port.name, graph[port.value].type, port.axis_names});
  std::vector<Batch> batches;
  for (const auto& sample : samples) {
    std::vector<NamedTensor> named;
    for (const auto& [name, tensor] : sample) named.push_back({name, tensor});
    Batch& batch = batches.emplace_back(in_port_order(entry.inputs, named, &NamedTensor::tensor, "input"));
    std::vector<Extents> extents;
    for (size_t i = 0; i < batch.size(); ++i) {
      batch[i] = convert_input(entry.inputs[i], batch[i]);
      extents.push_back(batch[i].extents());
    }
    bind_symbols(entry, extents);
  }
  return batches;
}

std::string duration_text(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} seconds", std::ceil(seconds / 5) * 5);
  return seconds < 6000 ? fmt::format("{:.0f} minutes", seconds / 60) : fmt::format("{:.0f} hours", seconds / 3600);
}

}  // namespace

Quantization::Quantization(const ImportedModel& model, const CompileOptions& options, const Settings& settings,
                           Cache& cache)
    : model_(model),
      options_(options),
      settings_(settings),
      cache_(cache),
      calibration_(choose_calibration(model, options, *settings.quantize)),
      floats_(model.language_model ? model.graph : Graph()),
      inputs_(checked_inputs(model.graph, options.calibration_inputs)),
      quantizer_(*settings.quantize, settings.jobs, options.reporter) {
  if (settings.precision.stays_f32) quantizer_.leave(settings.precision.stays_f32, "named by --keep-f32");
  quantizer_.leave(is_gate, "a gate");
  // An older GPU multiplies the codes by 16-bit activations, where rounding those would only cost time.
  if (settings.quantize->is_float && (settings.target.has_fp8 || !settings.target.is_gpu()))
    quantizer_.round_activations();
  if (calibration_ == "text") check_text(options.calibration_text, *model.language_model);
  if (calibration_ == "none") {
    if (model.language_model) quantizer_.leave(is_head, "the head");
    return;
  }
  if (model.language_model) quantizer_.take_embedding_tables();
  quantizer_.calibrate_with(std::bind_front(&Quantization::calibrate_or_recall, this));
}

LocalDevice& Quantization::device() {
  const auto suits = [&](const Target& gpu) {
    return settings_.target.is_gpu() && (gpu.has_fp8 || !quantizer_.rounds_activations());
  };
  if (!device_) device_.emplace(suits, options_.device.value_or(0), settings_.jobs, cache_);
  return *device_;
}

std::vector<Batch> Quantization::samples_for(const Graph& graph, int64_t tokens, const std::string& model_digest) {
  if (calibration_ == "inputs") return inputs_;
  const LanguageModel& model = *model_.language_model;
  if (calibration_ == "text") return steps_of(options_.calibration_text, model, graph.symbols);
  const std::string key = sha256_of_parts({model_digest, "text", std::to_string(tokens)});
  std::optional<Text> text = recall_text(cache_, key);
  if (!text) {
    Quantizer rounding(kInt8Mode, settings_.jobs, options_.reporter);
    rounding.take_embedding_tables();
    rounding.leave(is_gate, "a gate");
    if (settings_.precision.stays_f32) rounding.leave(settings_.precision.stays_f32, "named by --keep-f32");
    const Model sampler = device().load(run_passes(graph, settings_.precision, {}, {}, &rounding), model);
    SampledText sampled = sample_text(sampler, model_.start_id, tokens, kCalibrationSeed, options_.reporter);
    if (!sampled.error.empty()) {
      fail("the model can't write its calibration text: {} --calibrate none skips calibration.", sampled.error);
    }
    text = std::move(sampled.text);
    store_text(cache_, key, *text);
  }
  return steps_of(*text, model, graph.symbols);
}

Calibration Quantization::calibrate_or_recall(const Graph& graph, std::span<const QuantizableMatmul> matmuls) {
  if (matmuls.empty()) return {};
  const auto is_heads = [&](const QuantizableMatmul& each) {
    return model_.language_model && is_head(graph.sources[graph[each.matmul].origins.back()]);
  };
  const CalibrationTask task{graph, matmuls, *settings_.quantize, is_heads(matmuls.back())};
  const std::string model_digest =
      sha256_of_parts({digest_of(graph, settings_.jobs, options_.reporter), device().name(), options_.precision,
                       options_.keep_f32, std::to_string(model_.start_id.value_or(-1)),
                       std::to_string(model_.language_model ? longest_sample(*model_.language_model) : 0)});
  const std::string key = sha256_of_parts(
      {model_digest, task.mode.name, calibration_, digest_of(options_.calibration_text), digest_of(inputs_)});
  if (std::optional<Calibration> known = recall_calibration(cache_, key)) return *std::move(known);

  int64_t rows = calibration_ == "self" ? task.tokens_wanted() : 0;
  for (const TokenIds& ids : options_.calibration_text) rows += std::ssize(ids);
  for (const Batch& batch : inputs_) rows += task.rows_of(batch);
  const double seconds = task.seconds(device(), rows, calibration_ == "self");
  if (seconds > kLongSeconds) {
    options_.reporter.note(fmt::format("calibrating on the {} will take about {}, once. To skip it, {}.",
                                       device().name(), duration_text(seconds),
                                       calibration_ == "inputs" ? "leave out --input" : "give --calibrate none"));
  }
  try {
    Calibration result = calibrate(task, samples_for(graph, rows, model_digest), device(), options_.reporter);
    store_calibration(cache_, key, result, settings_.jobs);
    return result;
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(error.shortage(), calibration_ == "self"
                                            ? "The model writes its text in int8, and then a layer runs on all of it. "
                                              "Give --calibrate a short FILE.txt, or none."
                                            : "Calibrate on fewer samples.");
  }
}

std::optional<Divergence> Quantization::measure(const Graph& quantized, const std::string& artifact) {
  if (!model_.language_model || quantizer_.report().quantized.empty()) return std::nullopt;
  const double seconds = measuring_seconds(floats_, device());
  if (calibration_ == "none" && seconds > kMostMeasuringSeconds) {
    options_.reporter.note(fmt::format("measuring what was lost would take about {} here. `braze compare` does it.",
                                       duration_text(seconds)));
    return std::nullopt;
  }
  // The artifact may be for a machine with more memory, so this is no reason to fail.
  std::string error;
  try {
    const Model model = device().target().name == settings_.target.name
                            ? Model::load(artifact, options_.device.value_or(0))
                            : device().load(quantized, model_.language_model);
    const SampledText sampled = sample_text(model, model_.start_id, kMeasuredTokens, kMeasuringSeed, options_.reporter);
    error = sampled.error;
    const auto precision = widens_f16(floats_, settings_.precision) ? std::optional(DType::kF32) : std::nullopt;
    if (error.empty()) return divergence_of(model, floats_, precision, sampled.text, device(), options_.reporter);
  } catch (const OutOfMemory& shortage) {
    error = shortage.shortage();
  }
  options_.reporter.note("what was lost can't be measured: " + error);
  return std::nullopt;
}

QuantizeReport Quantization::finish() {
  QuantizeReport report = quantizer_.report();
  report.calibration = calibration_;
  options_.reporter.note(report.summary());
  device_.reset();  // tuning wants the memory
  return report;
}

}  // namespace braze
