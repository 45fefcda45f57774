#pragma once

#include "driver/tiled/tiled_backend.h"
#include "generate/length_switches.h"
#include "generate/page_pool.h"

namespace tw::generate {

/// One sequence's cache, as an export takes it.
struct CopiedPast {
  Tokens tokens;
  NamedTensors tensors;
};

/// Runs an export as it is, one sequence at a time, and feeds each present back as the past. That
/// is right for any decoder, but each step is a new shape and copies the cache.
class CopiedSteps {
 public:
  CopiedSteps(driver::TiledBackend& backend, const ExportSignature& signature,
              LengthSwitches& switches)
      : backend_(backend), signature_(signature), switches_(switches) {}

  /// The logits of the text's last `wanted` tokens. It computes whatever `past` lacks, or made
  /// before a switch.
  Tensor step(CopiedPast& past, TokenSpan text, std::int64_t wanted, const driver::Poll& poll);

  /// Keeps the past of the last sequence to end, since a chat's next turn starts with it.
  void keep(CopiedPast past) { kept_ = std::move(past); }
  /// That past if the text starts with it, and otherwise an empty one.
  CopiedPast past_for(TokenSpan text);

  /// Export::kCheckedTokens tokens, on which to compare two ways of running the model.
  Tokens trial_text() const;

 private:
  /// Some exports take several tokens for a prompt, and so start from an empty state.
  bool continues_with_many_tokens(const driver::Poll& poll);
  /// Gives the logits of the last tokens, or of only the very last if the model keeps no more.
  Tensor extend(CopiedPast& past, TokenSpan tokens, const driver::Poll& poll);

  driver::TiledBackend& backend_;
  const ExportSignature& signature_;
  LengthSwitches& switches_;
  CopiedPast kept_;
  std::optional<bool> continues_with_many_tokens_;
  bool gives_last_logits_only_ = false;
};

}  // namespace tw::generate
