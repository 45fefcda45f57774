#pragma once

#include <tilewright/generator.h>

namespace tw::generate {

/// Changes one request's logits before each token is drawn.
class Sampler {
 public:
  virtual ~Sampler() = default;

  virtual void apply(std::span<float> logits) = 0;
  /// The reply goes on with this token.
  virtual void accept(std::int64_t /*token*/) {}
  /// Whether `apply` may also be called on a draft model's logits, to improve its guesses.
  virtual bool guides_drafts() const { return true; }
};

/// Throws Error for an option that is out of range.
void validate(const GenerateOptions& options, std::int64_t vocabulary);

/// Those that the options ask for, in the order in which they apply. They refer to the options.
std::vector<std::unique_ptr<Sampler>> make_samplers(const GenerateOptions& options,
                                                    const Tokens& prompt);

}  // namespace tw::generate
