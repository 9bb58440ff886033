#include "braze/frontends/checkpoint/quantization.h"

#include <algorithm>
#include <cctype>

#include "braze/shape/dim.h"
#include "braze/support/text.h"

namespace braze::checkpoint {
namespace {

using Layout = Quantization::Layout;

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

int read_bits(const Json& setting, Refusals& refusals) {
  const auto bits = static_cast<int>(setting.integer(1, 64));
  if (bits != 4 && bits != 8) refusals.add(setting, "Weights must have 4 or 8 bits.");
  return bits;
}

int64_t read_group(const Json& setting, std::optional<int64_t> fallback) {
  if (setting.equals("0")) setting.reject("positive, or -1 for the whole channel");
  return setting.integer(Scheme::kWholeChannel, kMaxExtent, fallback);
}

Quantization read_gptq(const Json& settings, Refusals& refusals) {
  const std::string format =
      one_of(settings["checkpoint_format"].otherwise(settings["format"]), {"gptq", "gptq_v2"}, refusals);
  one_of(settings["pack_dtype"], {"int32"}, refusals);
  refuse_if_set(settings["is_marlin_format"], "Use the checkpoint from before it was repacked for Marlin.", refusals);
  refuse_if_set(settings["adapter"], "Use a checkpoint with no adapter.", refusals);

  const auto scheme_of = [&](const Json& own) {
    const int64_t group = read_group(own["group_size"].otherwise(settings["group_size"]), 128);
    const bool is_reordered = own["desc_act"].otherwise(settings["desc_act"]).boolean(false);
    return Scheme{.bits = read_bits(own["bits"].otherwise(settings["bits"]), refusals),
                  .group = group,
                  .needs_group_indices = is_reordered && group != Scheme::kWholeChannel};
  };
  Quantization quantization{format == "gptq" ? Layout::kGptq : Layout::kGptqV2, {scheme_of(settings)}};
  const Json overrides = settings["dynamic"];
  for (const std::string& pattern : overrides.keys()) {
    // A pattern with a minus leaves its layers as floats.
    if (!pattern.starts_with("-:")) quantization.schemes.push_back(scheme_of(overrides[pattern]));
  }
  return quantization;
}

Quantization read_awq(const Json& settings, Refusals& refusals) {
  one_of(settings["version"].otherwise(settings["format"]), {"gemm"}, refusals);
  const Json bits = settings["bits"].otherwise(settings["w_bit"]);
  if (bits.integer(1, 64, 4) != 4) refusals.add(bits, "AWQ weights must have 4 bits.");
  const Json has_zeros = settings["zero_point"];
  if (!has_zeros.boolean(true)) refusals.add(has_zeros, "AWQ weights must have zero points.");
  if (settings["backend"].text("") == "llm-awq") refusals.add(settings["backend"], "Use AutoAWQ's GEMM layout.");
  return {Layout::kAwq, {{.group = read_group(settings["group_size"].otherwise(settings["q_group_size"]), 128)}}};
}

Scheme read_config_group(const Json& group, Refusals& refusals) {
  for (const char* key : {"input_activations", "output_activations"}) {
    refuse_if_set(group[key], "Only weights may be quantized, as in W4A16 and W8A16.", refusals);
  }
  one_of(group["format"], {"pack-quantized"}, refusals);
  const Json weights = group["weights"];
  if (!weights) return {};
  one_of(weights["type"], {"int"}, refusals);
  refuse_if_set(weights["dynamic"], "Scales must be stored.", refusals);
  const bool is_grouped = one_of(weights["strategy"], {"group", "channel"}, refusals) == "group";
  const Json order = weights["actorder"];
  return {
      .bits = read_bits(weights["num_bits"], refusals),
      .group = is_grouped ? read_group(weights["group_size"], Scheme::kWholeChannel) : Scheme::kWholeChannel,
      .needs_zeros = !weights["symmetric"].boolean(true),
      .needs_group_indices = order.equals("true") || order.equals(R"("group")") || order.equals(R"("dynamic")"),
  };
}

Quantization read_compressed_tensors(const Json& settings, Refusals& refusals) {
  one_of(settings["format"], {"pack-quantized", "mixed-precision"}, refusals);
  refuse_if_set(settings["kv_cache_scheme"], "Only weights may be quantized.", refusals);
  refuse_if_set(settings["transform_config"], "Weights must need no transform at run time.", refusals);
  one_of(settings["sparsity_config"]["format"], {"dense"}, refusals);
  const Json groups = settings["config_groups"];
  Quantization quantization{Layout::kCompressedTensors};
  for (const std::string& name : groups.keys())
    quantization.schemes.push_back(read_config_group(groups[name], refusals));
  if (groups.is_blank() && refusals.lines.empty()) groups.reject("at least one group of settings");
  return quantization;
}

// `usual_method` is for the files that older quantizers wrote, which don't name one.
std::optional<Quantization> read_settings(const Json& settings, std::optional<std::string_view> usual_method,
                                          Refusals& refusals) {
  const Json setting = settings["quant_method"];
  const std::string method = setting.text(usual_method);
  if (method == "gptq") return read_gptq(settings, refusals);
  if (method == "awq") return read_awq(settings, refusals);
  if (method == "compressed-tensors") return read_compressed_tensors(settings, refusals);
  refusals.add(setting, "The methods are gptq, awq and compressed-tensors. Or give the float model and --quantize.");
  return std::nullopt;
}

}  // namespace

std::optional<Quantization> read_quantization(const Folder& folder, const Json& config, Refusals& refusals) {
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (!config[key].is_blank()) return read_settings(config[key], std::nullopt, refusals);
  }
  for (const auto& [file, method] : {std::pair("quantize_config.json", "gptq"), {"quant_config.json", "awq"}}) {
    if (folder.has(file)) return read_settings(folder.json(file), method, refusals);
  }
  return std::nullopt;
}

}  // namespace braze::checkpoint
