#include "generate/samplers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "generate/sampling_options.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tw::generate {
namespace {

constexpr float kForbidden = -std::numeric_limits<float>::infinity();

bool is_any_number(double /*x*/) { return true; }
bool is_not_negative(double x) { return x >= 0; }

constexpr std::array kSamplingOptions{
    SamplingOption{"temperature", &GenerateOptions::temperature,
                   "Sample, at this temperature (default: take the likeliest token)", "0 or more",
                   is_not_negative},
    SamplingOption{"top_k", &GenerateOptions::top_k,
                   "Sample from so many of the likeliest tokens; 0 is no limit", "0 or more",
                   is_not_negative},
    SamplingOption{"top_p", &GenerateOptions::top_p,
                   "Sample from the likeliest tokens that have this probability",
                   "above 0 and at most 1", [](double x) { return x > 0 && x <= 1; }},
    SamplingOption{"min_p", &GenerateOptions::min_p,
                   "Sample from the tokens that have this share of the likeliest one's probability",
                   "from 0 to 1", [](double x) { return x >= 0 && x <= 1; }},
    SamplingOption{"repetition_penalty", &GenerateOptions::repetition_penalty,
                   "Above 1, makes the tokens of the prompt and the reply less likely", "above 0",
                   [](double x) { return x > 0; }},
    SamplingOption{"presence_penalty", &GenerateOptions::presence_penalty,
                   "Take this from the logit of each token that the reply has", "finite",
                   is_any_number},
    SamplingOption{"frequency_penalty", &GenerateOptions::frequency_penalty,
                   "Take this from a token's logit for each time that the reply has it", "finite",
                   is_any_number}};

/// Keeps a finite logit finite, however large an option is.
float to_logit(double x) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::isinf(x) && x < 0 ? x : std::clamp(x, -kLargest, kLargest));
}

class LogitBias : public Sampler {
 public:
  explicit LogitBias(const GenerateOptions& options) : biases_(options.logit_bias) {}

  void apply(std::span<float> logits) override {
    for (const auto& [token, bias] : biases_) logits[token] = to_logit(logits[token] + bias);
  }

 private:
  const std::map<std::int64_t, double>& biases_;
};

/// As in transformers, it counts the prompt too.
class RepetitionPenalty : public Sampler {
 public:
  RepetitionPenalty(double penalty, const Tokens& prompt)
      : penalty_(penalty), seen_(prompt.begin(), prompt.end()) {}

  void apply(std::span<float> logits) override {
    for (const std::int64_t token : seen_) {
      const float logit = logits[token];
      logits[token] = to_logit(logit < 0 ? logit * penalty_ : logit / penalty_);
    }
  }
  void accept(std::int64_t token) override { seen_.insert(token); }

 private:
  double penalty_;
  std::unordered_set<std::int64_t> seen_;
};

/// As in OpenAI's protocol, these count only the reply.
class PresenceAndFrequency : public Sampler {
 public:
  PresenceAndFrequency(double presence, double frequency)
      : presence_(presence), frequency_(frequency) {}

  void apply(std::span<float> logits) override {
    for (const auto& [token, count] : counts_)
      logits[token] = to_logit(logits[token] - presence_ - frequency_ * count);
  }
  void accept(std::int64_t token) override { ++counts_[token]; }

 private:
  double presence_;
  double frequency_;
  std::unordered_map<std::int64_t, int> counts_;
};

class AllowedTokens : public Sampler {
 public:
  explicit AllowedTokens(const GenerateOptions& options) : options_(options) {}

  void apply(std::span<float> logits) override {
    mask_.assign(ceil_div(std::ssize(logits), 32), ~0U);
    options_.allowed_tokens(reply_, mask_);
    for (std::size_t token = 0; token < logits.size(); ++token)
      logits[token] = (mask_[token / 32] >> token % 32 & 1) != 0 ? logits[token] : kForbidden;
  }
  void accept(std::int64_t token) override { reply_.push_back(token); }
  /// The caller is asked just once for each token, so its state never has to roll back.
  bool guides_drafts() const override { return false; }

 private:
  const GenerateOptions& options_;
  Tokens reply_;
  std::vector<std::uint32_t> mask_;
};

}  // namespace

std::span<const SamplingOption> sampling_options() { return kSamplingOptions; }

std::vector<std::unique_ptr<Sampler>> make_samplers(const GenerateOptions& options,
                                                    const Tokens& prompt) {
  std::vector<std::unique_ptr<Sampler>> all;
  if (!options.logit_bias.empty()) all.push_back(std::make_unique<LogitBias>(options));
  if (const double penalty = options.repetition_penalty.value_or(1); penalty != 1)
    all.push_back(std::make_unique<RepetitionPenalty>(penalty, prompt));
  const double presence = options.presence_penalty.value_or(0);
  const double frequency = options.frequency_penalty.value_or(0);
  if (presence != 0 || frequency != 0)
    all.push_back(std::make_unique<PresenceAndFrequency>(presence, frequency));
  if (options.allowed_tokens) all.push_back(std::make_unique<AllowedTokens>(options));
  return all;
}

void validate(const GenerateOptions& options, std::int64_t vocabulary) {
  require(options.max_new_tokens >= 0, "max_new_tokens is {}, but cannot be negative",
          options.max_new_tokens);
  for (const SamplingOption& option : kSamplingOptions) {
    const auto check = [&](auto field) {
      if (!(options.*field)) return;
      const auto value = static_cast<double>(*(options.*field));
      require(std::isfinite(value) && option.is_valid(value), "{} is {}, but must be {}",
              option.name, *(options.*field), option.rule);
    };
    std::visit(check, option.field);
  }
  for (const auto& [name, count] :
       {std::pair{"logprobs", options.logprobs}, {"prompt_logprobs", options.prompt_logprobs}})
    require(count.value_or(0) >= 0, "{} is {}, but cannot be negative", name, count.value_or(0));
  const auto require_known = [&](std::string_view name, std::int64_t token) {
    require(token >= 0 && token < vocabulary,
            "{} has the token {}, which is outside the vocabulary of {}", name, token, vocabulary);
  };
  for (const std::int64_t token : options.stop_tokens) require_known("stop_tokens", token);
  for (const auto& [token, bias] : options.logit_bias) {
    require_known("logit_bias", token);
    require(std::isfinite(bias) || bias < 0,
            "logit_bias gives the token {} a bias of {}, but it must be finite or -inf", token,
            bias);
  }
}

}  // namespace tw::generate
