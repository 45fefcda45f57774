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

std::int64_t longer(double context, double factor) {
  return convert<std::int64_t>(std::min(context * std::max(factor, 1.0), 1e9));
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
  rope.context = std::max(rope.context, longer(original, factor));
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

/// In float32, as transformers has it, since a far position magnifies the last bit.
std::vector<float> frequencies_of(double theta, std::int64_t pairs, const Slowing& slowing) {
  std::vector<float> all;
  for (std::int64_t pair = 0; pair < pairs; ++pair) {
    const float exponent = static_cast<float>(pair) / static_cast<float>(pairs);
    const float frequency = 1 / std::pow(static_cast<float>(theta), exponent);
    all.push_back(static_cast<float>(frequency * slowing(pair, frequency)));
  }
  return all;
}

double unslowed(std::int64_t /*pair*/, double /*frequency*/) { return 1; }

/// Each pair has a factor for short texts, and one for long ones.
Slowing long_rope(const Config& p, double original, double factor, std::int64_t pairs, Rope& rope) {
  rope.amplitude = static_cast<float>(p.positive(
      "attention_factor", factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(original)) : 1));
  const auto listed = [&](const char* key) -> Slowing {
    const Json& factors = list_member(p.keys(), key);
    require(std::ssize(factors) == pairs && std::ranges::all_of(factors, &Json::is_number),
            "'{}' must be {} numbers", key, pairs);
    return [factors](std::int64_t pair, double /*frequency*/) {
      return 1 / factors[pair].get<double>();
    };
  };
  Slowing for_short_texts = listed("short_factor");
  rope.longest_unstretched = convert<std::int64_t>(original);
  rope.stretched = [all = frequencies_of(p.positive("rope_theta"), pairs, listed("long_factor"))](
                       std::int64_t /*stretch*/) { return all; };
  return for_short_texts;
}

/// Past the model's own context, the base grows with the length.
Slowing dynamic_rope(const Config& p, std::int64_t pairs, Rope& rope) {
  const double factor = p.positive("factor");
  const auto original = static_cast<double>(rope.context);
  rope.longest_unstretched = std::exchange(rope.context, longer(original, factor));
  rope.stretches_with_each_token = true;
  rope.stretched = [=, theta = p.positive("rope_theta")](std::int64_t length) {
    const double growth = factor * static_cast<double>(length) / original - (factor - 1);
    const auto size = static_cast<double>(pairs);
    return frequencies_of(theta * std::pow(growth, size / (size - 1)), pairs, unslowed);
  };
  return unslowed;
}

/// The first pairs of a whole head turn, and the others stand still.
Slowing proportional_rope(const Config& p, std::int64_t pairs) {
  const auto turning =
      convert<std::int64_t>(p.positive("partial_rotary_factor", 1) * static_cast<double>(pairs));
  return [turning, factor = p.positive("factor", 1)](std::int64_t pair, double /*frequency*/) {
    return pair < turning ? 1 / factor : 0;
  };
}

Slowing read_slowing(const Config& p, std::int64_t pairs, Rope& rope) {
  const std::string type = rope_type_in(p);
  if (type == "default") return unslowed;
  if (type == "dynamic") return dynamic_rope(p, pairs, rope);
  if (type == "proportional") return proportional_rope(p, pairs);
  if (type == "linear") {
    rope.is_linear = true;
    rope.context = longer(static_cast<double>(rope.context), p.positive("factor"));
    return [factor = p.positive("factor")](std::int64_t, double) { return 1 / factor; };
  }
  const auto original =
      static_cast<double>(p.count("original_max_position_embeddings", rope.context));
  const double factor = p.positive("factor", static_cast<double>(rope.context) / original);
  if (type == "llama3") return llama3(p, original);
  if (type == "longrope") return long_rope(p, original, factor, pairs, rope);
  if (type == "yarn") return yarn(p, original, factor, pairs, rope);
  fail(
      "the rope_type '{}' is not supported; default, linear, dynamic, llama3, yarn, longrope and "
      "proportional are",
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
  const double share = rope_type_in(parameters) == "proportional"
                           ? 1
                           : parameters.positive("partial_rotary_factor", 1);
  const auto turned = convert<std::int64_t>(static_cast<double>(head_size) * share);
  require(share <= 1 && turned > 0 && turned % 2 == 0,
          "a partial_rotary_factor of {} does not leave whole pairs of a head of {}", share,
          head_size);
  Rope rope{{}, 1, context};
  const Slowing slowing = read_slowing(parameters, turned / 2, rope);
  rope.frequencies = frequencies_of(parameters.positive("rope_theta"), turned / 2, slowing);
  return rope;
}

std::int64_t Rope::stretch_at(std::int64_t length) const {
  if (length <= longest_unstretched) return 0;
  return stretches_with_each_token ? length : longest_unstretched + 1;
}

std::array<Tensor, 2> Rope::angles(std::span<const std::int64_t> positions,
                                   std::span<const std::int64_t> stretches) const {
  const TensorType type{DType::kF32, {std::ssize(positions), 1, std::ssize(frequencies)}};
  std::array both{Tensor(type), Tensor(type)};
  float* cosine = both[0].mutable_span<float>().data();
  float* sine = both[1].mutable_span<float>().data();
  std::vector<float> own = frequencies;
  for (std::int64_t row = 0, last = 0; row < std::ssize(positions); ++row) {
    const std::int64_t stretch = stretches.empty() ? 0 : stretch_at(stretches[row]);
    if (std::exchange(last, stretch) != stretch)
      own = stretch == 0 ? frequencies : stretched(stretch);
    for (const float frequency : own) {
      const float angle = static_cast<float>(positions[row]) * frequency;
      *cosine++ = amplitude * std::cos(angle);
      *sine++ = amplitude * std::sin(angle);
    }
  }
  return both;
}

}  // namespace tw::hub
