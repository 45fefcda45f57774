#include "import/hub/rope.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "support/error.h"

namespace tw::hub {
namespace {

/// Each scaling gives what to multiply a pair's frequency by.
using Slowing = std::function<double(std::int64_t pair, double frequency)>;

constexpr double kTurn = 2 * std::numbers::pi;

/// From `slowest` at a share of 0 to 1 at a share of 1.
double blend(double slowest, double share) {
  return std::lerp(slowest, 1.0, std::clamp(share, 0.0, 1.0));
}

/// Pairs that turn often within the original context keep their frequency.
Slowing llama3(const Config& p, double original) {
  const double factor = p.positive("factor");
  const double low = p.positive("low_freq_factor");
  const double high = p.positive("high_freq_factor");
  return [=](std::int64_t /*pair*/, double frequency) {
    const double turns = original * frequency / kTurn;
    return blend(1 / factor, turns > high ? 1 : turns < low ? 0 : (turns - low) / (high - low));
  };
}

/// The same idea, with a ramp over the pairs' numbers.
Slowing yarn(const Config& p, double original, double factor, std::int64_t pairs, Rope& rope) {
  const auto gain = [&](double weight) {
    return factor > 1 ? 1 + weight * std::log(factor) / 10 : 1;
  };
  // In these keys, transformers takes a zero for no value.
  const auto is_set = [&](const char* key) { return p.has(key) && p.keys()[key] != 0; };
  const bool has_weights = is_set("mscale") && is_set("mscale_all_dim");
  rope.amplitude = static_cast<float>(p.positive(
      "attention_factor",
      has_weights ? gain(p.positive("mscale")) / gain(p.positive("mscale_all_dim")) : gain(1)));
  rope.context = std::max(rope.context, convert<std::int64_t>(std::min(original * factor, 1e9)));
  const auto size = static_cast<double>(pairs);
  const auto pair_turning = [&](double turns) {
    return size * std::log(original / (turns * kTurn)) / std::log(p.positive("rope_theta"));
  };
  double first = pair_turning(is_set("beta_fast") ? p.positive("beta_fast") : 32);
  double last = pair_turning(is_set("beta_slow") ? p.positive("beta_slow") : 1);
  if (p.flag("truncate", !p.keys().contains("truncate")))
    std::tie(first, last) = std::pair(std::floor(first), std::ceil(last));
  first = std::max(first, 0.0);
  last = std::min(last, 2 * size - 1);
  const double length = last == first ? 0.001 : last - first;
  return [=](std::int64_t pair, double /*frequency*/) {
    return blend(1 / factor, 1 - (static_cast<double>(pair) - first) / length);
  };
}

Slowing long_rope(const Config& p, double original, double factor, std::int64_t pairs, Rope& rope) {
  rope.amplitude = static_cast<float>(p.positive(
      "attention_factor", factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1));
  rope.context = std::min(rope.context, convert<std::int64_t>(original));
  const Json& factors = list_member(p.keys(), "short_factor");
  require(std::ssize(factors) == pairs && std::ranges::all_of(factors, &Json::is_number),
          "'short_factor' must be {} numbers", pairs);
  return [factors](std::int64_t pair, double /*frequency*/) {
    return 1 / factors[pair].get<double>();
  };
}

Slowing read_slowing(const Config& p, std::int64_t pairs, Rope& rope) {
  const std::string type = rope_type_in(p);
  rope.changes_past_context = type == "dynamic" || type == "longrope";
  // Dynamic scaling starts only past the model's context.
  if (type == "default" || type == "dynamic") return [](std::int64_t, double) { return 1.0; };
  if (type == "linear")
    return [factor = p.positive("factor")](std::int64_t, double) { return 1 / factor; };
  const auto original =
      static_cast<double>(p.count("original_max_position_embeddings", rope.context));
  const double factor = p.positive("factor", static_cast<double>(rope.context) / original);
  if (type == "llama3") return llama3(p, original);
  if (type == "longrope") return long_rope(p, original, factor, pairs, rope);
  if (type == "yarn") return yarn(p, original, factor, pairs, rope);
  fail(
      "the rope_type '{}' is not supported; default, linear, dynamic, llama3, yarn and longrope "
      "are",
      type);
}

}  // namespace

std::string rope_type_in(const Config& parameters) {
  for (const char* key : {"rope_type", "type"}) {
    if (parameters.has(key)) return parameters.text(key);
  }
  return "default";
}

Rope read_rope(const Config& parameters, std::int64_t head_size, std::int64_t context) {
  const double share = parameters.positive("partial_rotary_factor", 1);
  const auto turned = convert<std::int64_t>(static_cast<double>(head_size) * share);
  require(share <= 1 && turned > 0 && turned % 2 == 0,
          "a partial_rotary_factor of {} does not leave whole pairs of a head of {}", share,
          head_size);
  Rope rope{{}, 1, context};
  const Slowing slowing = read_slowing(parameters, turned / 2, rope);
  for (std::int64_t pair = 0; pair < turned / 2; ++pair) {
    // In float32, as transformers has it, since a far position magnifies the last bit.
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(turned);
    const float frequency =
        1 / std::pow(static_cast<float>(parameters.positive("rope_theta")), exponent);
    rope.frequencies.push_back(static_cast<float>(frequency * slowing(pair, frequency)));
  }
  return rope;
}

std::array<Tensor, 2> Rope::angles(std::span<const std::int64_t> positions) const {
  const TensorType type{DType::kF32, {std::ssize(positions), 1, std::ssize(frequencies)}};
  std::array both{Tensor(type), Tensor(type)};
  float* cosine = both[0].mutable_span<float>().data();
  float* sine = both[1].mutable_span<float>().data();
  for (const std::int64_t position : positions) {
    for (const float frequency : frequencies) {
      const float angle = static_cast<float>(position) * frequency;
      *cosine++ = amplitude * std::cos(angle);
      *sine++ = amplitude * std::sin(angle);
    }
  }
  return both;
}

}  // namespace tw::hub
