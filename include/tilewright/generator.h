#pragma once

#include <tilewright/session.h>

namespace tw {

/// How a decoder's matrices are held.
enum class WeightPrecision : std::uint8_t { kF32, kBF16, kInt8, kInt4, kF16 };

struct GeneratorOptions {
  Target target = Target::kCpu;
  /// Zero is one for each core. Results do not depend on it.
  int threads = 0;
  /// On cpu, which has no kF16, weights stay by default as the file has them, and all else is
  /// float32. On cuda, which has no kF32, the default is kF16.
  std::optional<WeightPrecision> precision = {};
  /// The most tokens that the cache holds, over all sequences. Zero is what memory allows.
  std::int64_t cache_tokens = 0;
  /// Whether to time every task, which a report or a trace needs.
  bool profile = false;
};

using Tokens = std::vector<std::int64_t>;

struct GenerateOptions {
  std::int64_t max_new_tokens = 128;
  /// Whether to go on past the model's stop tokens.
  bool ignore_eos = false;

  /// With none of these three, or a temperature of 0, each token is the likeliest.
  std::optional<double> temperature = {};
  std::optional<std::int64_t> top_k = {};
  std::optional<double> top_p = {};
  /// A draw depends only on this, the prompt's place in the batch and the token's position.
  std::uint64_t seed = 0;

  /// Called on the calling thread with each new token.
  std::function<void(std::size_t prompt, std::int64_t token)> on_token = {};
};

struct Generation {
  /// The new tokens of each prompt, with the stop token that ended them.
  std::vector<Tokens> tokens;
  /// For all prompts, up to their first new tokens.
  double prefill_seconds = 0;
  /// The median of the later steps, if there were any.
  std::optional<double> seconds_per_step = {};
  /// Of the prompts, those that were still in the cache.
  std::int64_t reused_tokens = 0;
};

/// A language model that is loaded once and continues many prompts. Any thread may call it, and
/// calls take turns. It throws Error for whatever it refuses, and stays usable.
class Generator {
 public:
  /// `model` is a folder with config.json and safetensors, a decoder's ONNX file or "builtin:NAME".
  explicit Generator(const std::filesystem::path& model, const GeneratorOptions& options = {});
  /// A generator that was moved from can only be assigned to or destroyed.
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  std::int64_t vocabulary() const;
  /// The most tokens in a sequence, if the model says.
  std::optional<std::int64_t> context() const;
  const Tokens& stop_tokens() const;

  /// `should_stop` is as in Session::run.
  Generation generate(const std::vector<Tokens>& prompts, const GenerateOptions& options = {},
                      const std::function<bool()>& should_stop = {});
  /// For the token after each of these: [tokens, vocabulary], in float32.
  OutputArray logits(const Tokens& tokens, const std::function<bool()>& should_stop = {});

  // These show the last step.
  void write_report(const std::filesystem::path& path) const;
  void write_trace(const std::filesystem::path& path) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tw
