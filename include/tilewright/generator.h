#pragma once

#include <tilewright/session.h>

#include <exception>
#include <map>

namespace tw {

/// How a decoder's matrices are held.
enum class WeightPrecision : std::uint8_t { kF32, kBF16, kInt8, kInt4, kF16, kFp8 };

struct GeneratorOptions {
  Target target = Target::kCpu;
  /// Zero is one for each physical core. Results do not depend on it.
  int threads = 0;
  /// On cpu, which has no kF16, weights stay by default as the file has them, and all else is
  /// float32. On cuda, which has no kF32, the default is kF16. On ipu21 it is too, and
  /// the others there are kF32 and kFp8, which computes in float16.
  std::optional<WeightPrecision> precision = {};
  /// The most tokens that the cache holds, over all sequences. Zero is what memory allows. On ipu21
  /// it is each sequence's capacity, and zero is what the requests need.
  std::int64_t cache_tokens = 0;
  /// Whether to time every task, which a report or a trace needs.
  bool profile = false;

  /// Whether a step may check several guessed tokens at once. The tokens are the same either way.
  bool speculation = true;
  /// A small model with the same vocabulary, which makes such guesses.
  std::filesystem::path draft = {};

  /// For ipu21, on each chip. The default is all of them.
  std::optional<int> tiles = {};
  /// For ipu21, from 1, the default, to 8.
  std::optional<int> chips = {};

  /// For cpu: of each key and value in the cache, 8, 16 or 32. Zero follows the precision.
  int cache_bits = 0;
};

using Tokens = std::vector<std::int64_t>;

struct GenerateOptions {
  std::int64_t max_new_tokens = 128;
  /// Whether to go on past the model's stop tokens.
  bool ignore_eos = false;

  /// With none of these three or `min_p`, or a temperature of 0, each token is the likeliest.
  std::optional<double> temperature = {};
  std::optional<std::int64_t> top_k = {};  // Zero is the same as none.
  std::optional<double> top_p = {};
  /// A draw depends only on this, the prompt's place in the batch and the token's position.
  std::uint64_t seed = 0;

  /// For `generate` only. Called on the calling thread with each new token.
  std::function<void(std::size_t prompt, std::int64_t token)> on_token = {};

  /// These end a reply too, even with `ignore_eos`.
  Tokens stop_tokens = {};
  /// Drops the tokens whose probability is below this share of the likeliest one's.
  std::optional<double> min_p = {};
  /// Divides the positive logits, and multiplies the negative ones, of every token in the text.
  std::optional<double> repetition_penalty = {};
  /// Taken once from the logit of each token that the reply has.
  std::optional<double> presence_penalty = {};
  /// Taken from a token's logit for each time that the reply has it.
  std::optional<double> frequency_penalty = {};
  /// Added to these tokens' logits.
  std::map<std::int64_t, double> logit_bias = {};
  /// Called once before each new token, on whichever thread runs the step. Token t may come next if
  /// bit t % 32 of `mask[t / 32]` is set, as all are at first. An exception ends this request.
  std::function<void(std::span<const std::int64_t> reply, std::span<std::uint32_t> mask)>
      allowed_tokens = {};

  /// Asks for each new token's log-probability, with those of so many of the likeliest tokens.
  std::optional<std::int64_t> logprobs = {};
  /// The same for each token of the prompt but the first.
  std::optional<std::int64_t> prompt_logprobs = {};
};

/// Natural logarithms of the model's own probabilities, before any penalty, mask or temperature.
struct TokenLogprobs {
  double logprob = 0;
  std::vector<std::pair<std::int64_t, double>> top;  // Tokens, the likeliest first.
};

/// Where a request's time went. The times are those of steps, so the caller's own is left out.
struct Usage {
  double waiting_seconds = 0;  // In steps that had no room for it.
  double prompt_seconds = 0;
  double decoding_seconds = 0;
  /// Of the prompt, those that the cache had, or that another request computed.
  std::int64_t reused_tokens = 0;
  /// Those that were computed again, after their pages had gone to another request.
  std::int64_t recomputed_tokens = 0;
  /// Guesses that the model checked, and those of them that were right.
  std::int64_t drafted_tokens = 0;
  std::int64_t accepted_tokens = 0;
};

using RequestId = std::uint64_t;

enum class Finish : std::uint8_t { kStop, kLength, kError };

/// What a request has gained since its last update.
struct Update {
  RequestId request = 0;
  Tokens tokens = {};
  std::vector<TokenLogprobs> logprobs = {};
  std::vector<TokenLogprobs> prompt_logprobs = {};
  /// Set in its last update.
  std::optional<Finish> finish = {};
  std::exception_ptr error = {};
  /// Since it was added.
  Usage usage = {};
};

struct Generation {
  /// The new tokens of each prompt, with the stop token that ended them.
  std::vector<Tokens> tokens;
  /// For all prompts, up to their first new tokens.
  double prefill_seconds = 0;
  /// The time for each later token of a sequence, if there were any. It is the median step, or
  /// with speculation the time of all steps over the tokens that they gave.
  std::optional<double> seconds_per_step = {};
  /// Of the prompts, those that were not computed for them.
  std::int64_t reused_tokens = 0;
  /// The median of those steps, each of which reads the weights once, without a draft model's time.
  std::optional<double> seconds_per_pass = {};

  // For each prompt.
  std::vector<Usage> usage = {};
  std::vector<std::vector<TokenLogprobs>> logprobs = {};
  std::vector<std::vector<TokenLogprobs>> prompt_logprobs = {};
};

/// One request, whose tokens are read as they come. Destroying it cancels the request.
class Stream {
 public:
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  /// Runs steps until the request has news. `should_stop` is as in Session::run.
  Update next(const std::function<bool()>& should_stop = {});
  /// All that `next` has given.
  Generation so_far() const;

 private:
  friend class Generator;
  struct State;
  explicit Stream(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

/// A language model that is loaded once and continues many prompts. Any thread may call it, and the
/// requests of all calls share its steps. It throws Error for whatever it refuses, and stays
/// usable.
class Generator {
 public:
  /// `model` is a folder with config.json and safetensors, a GGUF file, a decoder's ONNX file or
  /// "builtin:NAME".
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
  /// Unlike `generate`, it fails only once the text reaches the model's context.
  Stream stream(const Tokens& prompt, const GenerateOptions& options = {},
                const std::function<bool()>& should_stop = {});
  /// For the token after each of these: [tokens, vocabulary], in float32.
  OutputArray logits(const Tokens& tokens, const std::function<bool()>& should_stop = {});

  /// Queues a request for `step`. It gets the tokens that `generate` gives this prompt alone.
  RequestId add(const Tokens& prompt, const GenerateOptions& options = {});
  /// Runs the model once, for as many requests as fit. Gives the updates of those that were added
  /// and have news. An error of one request is in its update, and the others go on.
  std::vector<Update> step(const std::function<bool()>& should_stop = {});
  /// The request gets no more updates. It may have finished already.
  void cancel(RequestId request);
  /// How many added requests have yet to give their last update.
  std::size_t unfinished() const;

  // These show the last step.
  void write_report(const std::filesystem::path& path) const;
  void write_trace(const std::filesystem::path& path) const;

 private:
  friend class Stream;
  struct State;
  std::shared_ptr<State> state_;  // Its streams keep it alive.
};

}  // namespace tw
