#include "braze/frontends/checkpoint/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "braze/frontends/checkpoint/settings.h"
#include "braze/shape/dim.h"
#include "braze/support/error.h"

// Frequencies are rounded to f32 at the steps where transformers rounds them. A position multiplies their error, so
// more exact ones would depart from it in a long context.

namespace braze::checkpoint {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

float f32(double value) { return static_cast<float>(value); }

struct Unscaled {
  Json parameters;
  double theta = 0;
  std::vector<float> periods;  // positions a radian
  int64_t positions = 0;       // max_position_embeddings
  int64_t original = 0;        // the same before scaling
  double share = 1;            // of each head that turns

  int64_t stretched(int64_t count, double factor) const {
    return std::max(positions, static_cast<int64_t>(std::min<double>(static_cast<double>(count) * factor, kMaxExtent)));
  }
};

Rope plain(const Unscaled& base) {
  Rope rope{.context_limit = base.positions};
  for (const float period : base.periods) rope.frequencies.push_back(1 / period);
  return rope;
}

Rope linear(const Unscaled& base) {
  const double factor = base.parameters["factor"].positive();
  Rope rope = plain(base);
  for (float& frequency : rope.frequencies) frequency /= f32(factor);
  rope.context_limit = base.stretched(base.original, factor);
  return rope;
}

// Slow pairs are slowed by the factor, fast ones stay, and those between are blended.
Rope llama3(const Unscaled& base) {
  const float factor = f32(base.parameters["factor"].positive());
  const double low = base.parameters["low_freq_factor"].positive();
  const double high = base.parameters["high_freq_factor"].positive();
  const auto original = static_cast<double>(base.original);
  Rope rope = plain(base);
  for (float& frequency : rope.frequencies) {
    const float wavelength = 1 / frequency * f32(kTurn);
    if (wavelength > f32(original / low)) {
      frequency /= factor;
    } else if (wavelength >= f32(original / high)) {
      const float kept = (1 / wavelength * f32(original) - f32(low)) / f32(high - low);
      frequency = (1 - kept) * frequency / factor + kept * frequency;
    }
  }
  return rope;
}

double yarn_magnitude(const Json& parameters, double factor) {
  const auto growth = [&](double rate) { return factor <= 1 ? 1 : 0.1 * rate * std::log(factor) + 1; };
  const double rate = parameters["mscale"].non_negative(0);
  const double divisor_rate = parameters["mscale_all_dim"].non_negative(0);
  return parameters["attention_factor"].positive(rate > 0 && divisor_rate > 0 ? growth(rate) / growth(divisor_rate)
                                                                              : growth(1));
}

// The same idea, with a blend that is linear in the pair's number, and sharper attention.
Rope yarn(const Unscaled& base) {
  const Json& parameters = base.parameters;
  const auto original = static_cast<double>(base.original);
  const double factor = parameters["factor"].positive(static_cast<double>(base.positions) / original);
  const auto pairs = static_cast<double>(base.periods.size());
  // The pair that turns so many times in the original context.
  const auto pair_turning = [&](const Json& setting, double usual) {
    const double turns = setting.non_negative(0);
    return pairs * std::log(original / ((turns > 0 ? turns : usual) * kTurn)) / std::log(base.theta);
  };
  double first = pair_turning(parameters["beta_fast"], 32);
  double last = pair_turning(parameters["beta_slow"], 1);
  if (parameters["truncate"].boolean(!parameters["truncate"].is_written())) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  if (first == last) last += 0.001;

  Rope rope{.magnitude = yarn_magnitude(parameters, factor), .context_limit = base.stretched(base.original, factor)};
  for (const float period : base.periods) {
    const auto pair = static_cast<float>(rope.frequencies.size());
    const float kept = 1 - std::clamp((pair - f32(first)) / f32(last - first), 0.0F, 1.0F);
    rope.frequencies.push_back(1 / (f32(factor) * period) * (1 - kept) + 1 / period * kept);
  }
  return rope;
}

// A factor for each pair, from one list or from another.
Rope longrope(const Unscaled& base) {
  const auto frequencies = [&](std::string_view key) {
    const std::vector<Json> factors = base.parameters[key].items();
    if (factors.size() != base.periods.size())
      base.parameters[key].reject(fmt::format("a list of {} factors", base.periods.size()));
    std::vector<float> result;
    for (const Json& factor : factors) result.push_back(1 / (f32(factor.positive()) * base.periods[result.size()]));
    return result;
  };
  const auto original = static_cast<double>(base.original);
  const double factor = base.parameters["factor"].positive(static_cast<double>(base.positions) / original);
  const double magnitude = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original));
  Rope rope{frequencies("short_factor"), base.parameters["attention_factor"].positive(magnitude), base.positions};
  if (base.original >= base.positions) return rope;
  rope.long_frequencies = frequencies("long_factor");
  rope.short_context = base.original;
  return rope;
}

// The pairs are those of the whole head, and only the fastest turn.
Rope proportional(const Unscaled& base) {
  Rope rope = plain(base);
  const auto turning = static_cast<size_t>(base.share * static_cast<double>(rope.frequencies.size()));
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    rope.frequencies[i] = i < turning ? rope.frequencies[i] / f32(base.parameters["factor"].positive(1)) : 0;
  }
  return rope;
}

struct Scaling {
  std::string_view type;
  Rope (*apply)(const Unscaled&);
};
constexpr Scaling kScalings[] = {{"default", plain}, {"linear", linear},     {"llama3", llama3},
                                 {"yarn", yarn},     {"longrope", longrope}, {"proportional", proportional}};

// clang-format off
constexpr std::string_view kKnownKeys[] = {
    // Each type reads its own of these, and passes over the rest, as in transformers.
    "attention_factor", "beta_fast", "beta_slow", "factor", "high_freq_factor", "long_factor", "low_freq_factor",
    "mscale", "mscale_all_dim", "original_max_position_embeddings", "partial_rotary_factor", "rope_theta", "rope_type",
    "short_factor", "truncate", "type",
    // Published models have these, and transformers reads none.
    "attn_factor", "finetuned", "max_position_embeddings",
};
// clang-format on

Rope read(const Config& config, const Json& parameters, const Json& theta, int64_t head_size, const RopeRules& rules) {
  Refusals& refusals = config.refusals();
  const Json type = parameters["rope_type"].otherwise(parameters["type"]);
  std::string name = type.text("default");
  if (rules.has_older_longrope_names && (name == "su" || name == "yarn")) name = "longrope";
  const Json share = parameters["partial_rotary_factor"].otherwise(config["partial_rotary_factor"]);
  Unscaled base{.parameters = parameters,
                .theta = parameters["rope_theta"].otherwise(theta).positive(),
                .positions = config["max_position_embeddings"].integer(1, kMaxExtent),
                .share = share.positive(1)};
  base.original = config["original_max_position_embeddings"]
                      .otherwise(parameters["original_max_position_embeddings"])
                      .integer(1, kMaxExtent, base.positions);
  if (base.share > 1) share.reject("at most 1");
  if (base.share != 1 && !rules.may_be_partial && name != "proportional")
    refusals.add(share, "RoPE must turn the whole of each head.");
  const int64_t turned = rules.may_be_partial && name != "proportional"
                             ? static_cast<int64_t>(static_cast<double>(head_size) * base.share)
                             : head_size;
  if (turned == 0 || turned % 2 != 0)
    config.as_written("head_dim").reject(fmt::format("even, for RoPE: it turns {} elements of each head", turned));
  for (int64_t i = 0; i < turned; i += 2) {
    const double exponent = static_cast<float>(i) / static_cast<float>(turned);
    base.periods.push_back(f32(std::pow(static_cast<double>(f32(base.theta)), exponent)));
  }

  Settings keys(parameters);
  keys.ignore(kKnownKeys);
  keys.ignore(rules.other_keys);
  for (const char* layer_type : {"full_attention", "sliding_attention"}) {
    if (keys[layer_type]) refusals.add(keys[layer_type], "All layers must have the same RoPE.");
  }
  keys.refuse_unknown(refusals);

  const Scaling* scaling = std::ranges::find(kScalings, name, &Scaling::type);
  if (scaling == std::end(kScalings)) {
    refusals.add(type, name == "dynamic"
                           ? "It changes nothing within max_position_embeddings, so for such contexts remove it."
                           : "The RoPE types are default, linear, llama3, yarn, longrope and proportional.");
    return plain(base);
  }
  Rope rope = scaling->apply(base);
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::ranges::all_of(rope.frequencies, is_finite) || !std::ranges::all_of(rope.long_frequencies, is_finite) ||
      !is_finite(f32(rope.magnitude))) {
    fail("the RoPE settings in config.json give frequencies that are not finite. Check rope_theta and the factors.");
  }
  return rope;
}

}  // namespace

Json rope_parameters(const Config& config) {
  return config[config["rope_scaling"].is_blank() ? "rope_parameters" : "rope_scaling"];
}

Rope read_rope(const Config& config, int64_t head_size, const RopeRules& rules) {
  // As after adding rope_scaling, which model cards advise, to a config that transformers 5 saved. transformers then
  // drops the model's rope_theta without a word.
  const Json overruled = config.as_written("rope_parameters")["rope_theta"];
  const double usual = config["rope_theta"].positive();
  if (!rope_parameters(config)["rope_theta"] && !config.as_written("rope_theta") &&
      overruled.positive(usual) != usual) {
    fail("{}, but rope_scaling replaces all of rope_parameters. Move its settings into rope_parameters.",
         overruled.describe());
  }
  return read(config, rope_parameters(config), config["rope_theta"], head_size, rules);
}

Rope read_layer_rope(const Config& config, std::string_view layer_type, int64_t head_size, std::string_view theta_key,
                     bool is_scaled) {
  Settings by_type(config["rope_parameters"]);
  const Json own = by_type[layer_type];
  by_type.ignore(std::to_array<std::string_view>({"full_attention", "sliding_attention"}));
  if (layer_type == "full_attention") by_type.refuse_unknown(config.refusals());
  const bool is_overruled = is_scaled && !config["rope_scaling"].is_blank();
  if (is_overruled &&
      (own["rope_type"].otherwise(own["type"]).text("default") != "default" || own["partial_rotary_factor"])) {
    config.refusals().add(config["rope_scaling"], "rope_parameters has such settings too. Move these into it.");
  }
  const Json parameters = is_overruled ? config["rope_scaling"] : own;
  return read(config, parameters, own["rope_theta"].otherwise(config[theta_key]), head_size, {});
}

}  // namespace braze::checkpoint
