#include "braze/frontends/checkpoint/quantization.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "braze/frontends/checkpoint/settings.h"
#include "braze/shape/dim.h"
#include "braze/support/error.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

using Layout = Quantization::Layout;

// Keys of GPTQ and AWQ settings that say how the codes were found, which layers have them (as the tensors do too), or
// which of another program's kernels to use.
// clang-format off
constexpr std::string_view kHarmlessKeys[] = {
    // AutoGPTQ and GPTQModel
    "act_group_aware", "damp_auto_increment", "damp_percent", "failsafe", "fallback", "foem", "gptaq", "hessian",
    "hyb_act", "lm_head", "model_file_base_name", "model_name_or_path", "mse", "pack_impl", "smooth", "smoother",
    "static_groups", "true_sequential", "v2", "v2_alpha",
    // transformers, Optimum and AutoAWQ
    "batch_size", "block_name_to_quantize", "cache_block_outputs", "dataset", "disable_exllama", "disable_exllamav2",
    "do_fuse", "exllama_config", "fuse_max_seq_len", "max_input_length", "model_seqlen",
    "module_name_preceding_first_block", "modules_in_block_to_quantize", "modules_to_fuse", "modules_to_not_convert",
    "pad_token_id", "tokenizer", "use_cuda_fp16", "use_exllama", "use_exllama_v2",
    // AutoRound. Its act_ keys count only if act_bits is below 16.
    "act_data_type", "act_dynamic", "act_group_size", "act_sym", "amp", "autoround_version", "enable_full_range",
    "enable_minmax_tuning", "enable_norm_bias_tuning", "enable_quanted_input", "gradient_accumulate_steps", "iters",
    "low_gpu_mem_usage", "lr", "minmax_lr", "n_samples", "nsamples", "provider", "quant_block_list", "scale_dtype",
    "seqlen", "static_attention_granularity", "static_kv_granularity", "supported_types", "to_quant_block_names",
    "train_bs", "use_quant_input",
};
// clang-format on

// The same for compressed-tensors: at the top, in sparsity_config, in a group, and in a group's weights.
constexpr std::string_view kHarmlessAtTop[] = {"global_compression_ratio", "ignore", "provider", "quantization_status",
                                               "version"};
constexpr std::string_view kHarmlessInSparsity[] = {"global_sparsity", "ignore", "registry_requires_subclass",
                                                    "sparsity_structure", "targets"};
constexpr std::string_view kHarmlessInGroup[] = {"targets"};
constexpr std::string_view kHarmlessInWeights[] = {"observer", "observer_kwargs", "scale_dtype", "zp_dtype"};

// The same for FP8 and MXFP4, and for ModelOpt, whose config_groups repeat its quant_algo.
constexpr std::string_view kHarmlessInFloats[] = {"modules_to_not_convert", "modules_to_convert",
                                                  "ignored_layers",         "dequantize",
                                                  "weight_per_tensor",      "act_per_tensor"};
constexpr std::string_view kHarmlessInModelOpt[] = {"config_groups", "exclude_modules", "ignore", "producer"};

constexpr std::string_view kOnlyWeights = "Only weights may be quantized, as in W4A16 and W8A16, unless all is in FP8.";
constexpr std::string_view kNoTransforms = "Weights must need no transform at run time.";

// The setting in lower case, which is refused unless it is one of `allowed`. The first of those is the default.
std::string one_of(const Json& setting, const std::vector<std::string_view>& allowed, Refusals& refusals) {
  std::string value = setting.text(allowed.front());
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (std::ranges::count(allowed, value) == 0) refusals.add(setting, "It must be " + join(allowed, " or ") + ".");
  return value;
}

void refuse_if_set(const Json& setting, std::string_view instead, Refusals& refusals) {
  if (!setting.is_blank()) refusals.add(setting, instead);
}

// A setting that writers spell in several ways. Readers differ on which spelling counts.
Json under_any_name(Settings& settings, std::initializer_list<std::string_view> names) {
  Json chosen = settings[*names.begin()];
  for (const std::string_view name : names) {
    const Json other = settings[name];
    if (chosen && other && !chosen.means_the_same_as(other)) {
      fail("{}, but {}. Remove the one that is wrong.", chosen.describe(), other.describe());
    }
    chosen = chosen.otherwise(other);
  }
  return chosen;
}

int read_bits(const Json& setting, std::optional<int64_t> fallback, Refusals& refusals) {
  const auto bits = static_cast<int>(setting.integer(1, 64, fallback));
  if (setting && bits != 4 && bits != 8) refusals.add(setting, "Weights must have 4 or 8 bits.");
  return bits;
}

int64_t read_group(const Json& setting, std::optional<int64_t> fallback) {
  if (setting.equals("0")) setting.reject("positive, or -1 for the whole channel");
  return setting.integer(Scheme::kWholeChannel, kMaxExtent, fallback);
}

// Whether `meta` names a release of GPTQModel that subtracts from whole words of zero points: any up to 7.7.
bool writer_borrows(const Json& meta) {
  constexpr std::string_view kName = "gptqmodel:";
  return std::ranges::any_of(meta["quantizer"].items_or_itself(), [&](const Json& item) {
    const std::string writer = item.text();
    if (!writer.starts_with(kName)) return false;
    std::pair release(0, 0);
    const char* end = writer.data() + writer.size();
    const char* dot = std::from_chars(writer.data() + kName.size(), end, release.first).ptr;
    if (dot != end) std::from_chars(dot + 1, end, release.second);
    return release <= std::pair(7, 7);
  });
}

// GPTQ's or AWQ's settings for the model, or with `usual` those for some of its layers.
Scheme read_scheme(Settings& settings, Layout layout, const Scheme* usual, Refusals& refusals) {
  settings.ignore(kHarmlessKeys);
  one_of(settings["pack_dtype"], {"int32"}, refusals);
  one_of(settings["data_type"], {"int", "int_sym", "int_asym"}, refusals);
  refuse_if_set(settings["adapter"], "Use a checkpoint with no adapter.", refusals);
  for (const char* key : {"rotation", "rotation_config", "rotation_configs"}) {
    refuse_if_set(settings[key], kNoTransforms, refusals);
  }
  for (const char* key : {"activation", "static_attention_dtype", "static_kv_dtype"}) {
    refuse_if_set(settings[key], kOnlyWeights, refusals);
  }
  if (settings["act_bits"].integer(1, 64, 16) < 16) refusals.add(settings["act_bits"], kOnlyWeights);

  const bool is_awq = layout == Layout::kAwq;
  const Scheme base = usual != nullptr ? *usual : Scheme{.group = 128};
  const Json bits = under_any_name(settings, {"bits", "w_bit", "wbits"});
  Scheme scheme{
      .bits = read_bits(bits, usual != nullptr || is_awq ? std::optional(base.bits) : std::nullopt, refusals),
      .group = read_group(under_any_name(settings, {"group_size", "q_group_size"}), base.group),
      .is_symmetric = settings["sym"].boolean(base.is_symmetric),
      .is_reordered = settings["desc_act"].boolean(base.is_reordered) && !is_awq,
  };
  // AWQ stores its zero points even where they are all the same.
  scheme.is_symmetric = !settings["zero_point"].boolean(!scheme.is_symmetric);
  if (is_awq && bits && scheme.bits == 8) refusals.add(bits, "AWQ weights must have 4 bits.");
  return scheme;
}

Quantization read_gptq_or_awq(Settings& settings, bool is_awq, Refusals& refusals) {
  const Json format = under_any_name(settings, {"checkpoint_format", "format", "version"});
  Quantization quantization{.layout = Layout::kAwq, .borrows = writer_borrows(settings["meta"])};
  if (is_awq) {
    one_of(format, {"gemm"}, refusals);
    one_of(settings["packing_format"], {"auto_awq", "auto_round:auto_awq"}, refusals);
  } else {
    quantization.layout = one_of(format, {"gptq", "gptq_v2"}, refusals) == "gptq" ? Layout::kGptq : Layout::kGptqV2;
    one_of(settings["packing_format"], {"auto_gptq", "auto_round:auto_gptq"}, refusals);
  }
  if (settings["backend"].text("") == "llm-awq") refusals.add(settings["backend"], "Use AutoAWQ's GEMM layout.");
  refuse_if_set(settings["is_marlin_format"], "Use the checkpoint from before it was repacked for Marlin.", refusals);

  const Scheme usual = read_scheme(settings, quantization.layout, nullptr, refusals);
  quantization.schemes.push_back(usual);
  for (const char* key : {"dynamic", "extra_config"}) {
    const Json overrides = settings[key];
    if (overrides.is_blank()) continue;
    for (const std::string& pattern : overrides.keys()) {
      // GPTQModel leaves layers as floats with a minus, and AutoRound with 16 bits.
      if (pattern.starts_with("-:") || overrides[pattern].is_blank()) continue;
      Settings own(overrides[pattern]);
      if (own["bits"].integer(1, 64, usual.bits) >= 16 && own["act_bits"].integer(1, 64, 16) >= 16) continue;
      quantization.schemes.push_back(read_scheme(own, quantization.layout, &usual, refusals));
      own.refuse_unknown(refusals);
    }
  }
  return quantization;
}

Scheme read_group_weights(Settings weights, Refusals& refusals) {
  weights.ignore(kHarmlessInWeights);
  one_of(weights["type"], {"int"}, refusals);
  refuse_if_set(weights["dynamic"], "Scales must be stored.", refusals);
  const bool is_grouped = one_of(weights["strategy"], {"group", "channel"}, refusals) == "group";
  const int64_t group = read_group(weights["group_size"], Scheme::kWholeChannel);
  const Json order = weights["actorder"];
  Scheme scheme{
      .bits = read_bits(weights["num_bits"], std::nullopt, refusals),
      .group = is_grouped ? group : Scheme::kWholeChannel,
      .is_symmetric = weights["symmetric"].boolean(true),
      .is_reordered = order.equals("true"),
  };
  if (!order.is_blank() && !scheme.is_reordered) {
    const std::string kind = one_of(order, {"weight", "static", "group", "dynamic"}, refusals);
    scheme.is_reordered = kind == "group" || kind == "dynamic";
  }
  weights.refuse_unknown(refusals);
  return scheme;
}

void read_fp8_block(const Json& setting, Quantization& quantization) {
  quantization.fp8 = true;
  if (!setting) return;
  const std::vector<Json> sizes = setting.items();
  if (sizes.size() != 2) setting.reject("two sizes, such as [128, 128]");
  quantization.fp8_block = {sizes[0].integer(1, kMaxExtent), sizes[1].integer(1, kMaxExtent)};
}

// Activations, keys and values that were to be rounded to FP8 are left as they are, which is nearer the float model.
void expect_fp8_or_nothing(const Json& setting, Refusals& refusals) {
  if (setting.is_blank() || setting.equals("\"FP8\"")) return;
  if (!setting.is_object() || !setting["type"].equals("\"float\"") || !setting["num_bits"].equals("8"))
    refusals.add(setting, kOnlyWeights);
}

void read_fp8_weights(Settings weights, Quantization& quantization, Refusals& refusals) {
  weights.ignore(kHarmlessInWeights);
  weights.ignore(std::to_array<std::string_view>({"type", "actorder"}));
  if (!weights["num_bits"].equals("8")) refusals.add(weights["num_bits"], "Weights that are floats must have 8 bits.");
  if (!weights["symmetric"].boolean(true)) refusals.add(weights["symmetric"], "FP8 weights must be symmetric.");
  refuse_if_set(weights["dynamic"], "Scales must be stored.", refusals);
  one_of(weights["strategy"], {"tensor", "channel", "block"}, refusals);
  read_fp8_block(weights["block_structure"], quantization);
  weights.refuse_unknown(refusals);
}

void read_config_group(Settings group, Quantization& quantization, Refusals& refusals) {
  group.ignore(kHarmlessInGroup);
  const Json weights = group["weights"];
  refuse_if_set(group["output_activations"], kOnlyWeights, refusals);
  if (weights["type"].equals("\"float\"")) {
    expect_fp8_or_nothing(group["input_activations"], refusals);
    one_of(group["format"], {"float-quantized", "naive-quantized"}, refusals);
    read_fp8_weights(Settings(weights), quantization, refusals);
  } else {
    refuse_if_set(group["input_activations"], kOnlyWeights, refusals);
    one_of(group["format"], {"pack-quantized"}, refusals);
    quantization.schemes.push_back(weights ? read_group_weights(Settings(weights), refusals) : Scheme{});
  }
  group.refuse_unknown(refusals);
}

// As DeepSeek, Qwen and transformers write it.
Quantization read_fp8(Settings& settings, Refusals& refusals) {
  settings.ignore(kHarmlessInFloats);
  one_of(settings["fmt"], {"e4m3"}, refusals);
  one_of(settings["activation_scheme"], {"dynamic", "static"}, refusals);
  one_of(settings["scale_fmt"], {"float", "ue8m0"}, refusals);
  Quantization quantization;
  read_fp8_block(settings["weight_block_size"], quantization);
  return quantization;
}

Quantization read_modelopt(Settings& settings, Refusals& refusals) {
  settings.ignore(kHarmlessInModelOpt);
  if (!settings["quant_algo"]) settings["quant_algo"].reject("FP8");
  one_of(settings["quant_algo"], {"fp8", "fp8_per_channel_per_token"}, refusals);
  for (const char* key : {"kv_cache_quant_algo", "kv_cache_scheme"}) expect_fp8_or_nothing(settings[key], refusals);
  return {.fp8 = true};
}

Quantization read_compressed_tensors(Settings& settings, Refusals& refusals) {
  settings.ignore(kHarmlessAtTop);
  refuse_if_set(settings["transform_config"], kNoTransforms, refusals);
  Settings sparsity(settings["sparsity_config"]);
  sparsity.ignore(kHarmlessInSparsity);
  one_of(sparsity["format"], {"dense"}, refusals);
  sparsity.refuse_unknown(refusals);
  const Json groups = settings["config_groups"];
  Quantization quantization{.layout = Layout::kCompressedTensors};
  for (const std::string& name : groups.keys()) {
    read_config_group(Settings(groups[name]), quantization, refusals);
  }
  if (quantization.fp8) {
    one_of(settings["format"], {"float-quantized", "naive-quantized", "mixed-precision"}, refusals);
    expect_fp8_or_nothing(settings["kv_cache_scheme"], refusals);
  } else {
    one_of(settings["format"], {"pack-quantized", "mixed-precision"}, refusals);
    refuse_if_set(settings["kv_cache_scheme"], kOnlyWeights, refusals);
  }
  if (groups.is_blank() && refusals.lines.empty()) groups.reject("at least one group of settings");
  return quantization;
}

// `usual_method` is for the files that older quantizers wrote, which don't name one.
std::optional<Quantization> read_settings(Settings settings, std::optional<std::string_view> usual_method,
                                          Refusals& refusals) {
  const Json setting = under_any_name(settings, {"quant_method", "method"});
  const std::string method = setting.text(usual_method);
  Quantization quantization;
  if (method == "gptq" || method == "awq") {
    quantization = read_gptq_or_awq(settings, method == "awq", refusals);
  } else if (method == "compressed-tensors") {
    quantization = read_compressed_tensors(settings, refusals);
  } else if (method == "fp8" || method == "modelopt") {
    quantization = method == "fp8" ? read_fp8(settings, refusals) : read_modelopt(settings, refusals);
  } else if (method == "mxfp4") {
    settings.ignore(kHarmlessInFloats);  // its tensors' names say the rest
  } else {
    refusals.add(setting,
                 "The methods are gptq, awq, compressed-tensors, fp8, modelopt and mxfp4. Or give the float model and "
                 "--quantize.");
    return std::nullopt;
  }
  settings.refuse_unknown(refusals);
  return quantization;
}

}  // namespace

// A writer may leave its settings in several places, and only in one the key that matters. So all are read.
std::optional<Quantization> read_quantization(const Folder& folder, const Json& config, Refusals& refusals) {
  std::optional<Quantization> first;
  std::string_view first_place;
  const auto read = [&](std::string_view place, const Json& settings, std::optional<std::string_view> usual_method) {
    if (settings.is_blank()) return;
    std::optional<Quantization> found = read_settings(Settings(settings), usual_method, refusals);
    if (!first) {
      first = std::move(found);
      first_place = place;
    } else if (found && refusals.lines.empty()) {
      if (found->layout != first->layout && !(found->fp8 && first->fp8)) {
        fail("{} and {} differ in quant_method or checkpoint_format. Correct the one that is wrong.", first_place,
             place);
      }
      first->borrows |= found->borrows;
    }
  };
  read("quantization_config in config.json", config["quantization_config"], std::nullopt);
  read("compression_config in config.json", config["compression_config"], std::nullopt);
  if (folder.has("hf_quant_config.json"))
    read("hf_quant_config.json", folder.json("hf_quant_config.json")["quantization"], "modelopt");
  for (const auto& [file, method] : {std::pair("quantize_config.json", "gptq"),
                                     {"quant_config.json", "awq"},
                                     {"quantization_config.json", "gptq"}}) {
    if (!folder.has(file)) continue;
    read(file, folder.json(file), !first ? method : first->layout == Layout::kAwq ? "awq" : "gptq");
  }
  return first;
}

}  // namespace braze::checkpoint
