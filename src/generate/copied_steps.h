#pragma once

#include "driver/tiled/tiled_backend.h"
#include "generate/length_switches.h"
#include "generate/stepper.h"

namespace tw::generate {

/// Runs an export as it is, one sequence at a time, and feeds each present back as the past. That
/// is right for any decoder, but each step is a new shape and copies the cache.
class CopiedSteps {
 public:
  CopiedSteps(driver::TiledBackend& backend, const ExportSignature& signature,
              LengthSwitches& switches)
      : backend_(backend), signature_(signature), switches_(switches) {}

  // As in Stepper. It computes again whatever it lacks of a sequence, or made before a switch.
  Tensor step(std::span<const Feed> feeds, const Poll& poll);
  std::int64_t keep(int sequence, std::int64_t tokens);

 private:
  struct Past {
    std::int64_t length = 0;
    NamedTensors tensors;
  };

  /// Gives the logits of the last tokens, or of only the very last if the model keeps no more.
  Tensor extend(Past& past, std::span<const std::int64_t> tokens, const Poll& poll);

  /// Appends the logits that are wanted.
  void feed_one(const Feed& feed, std::string& rows, const Poll& poll);

  driver::TiledBackend& backend_;
  const ExportSignature& signature_;
  LengthSwitches& switches_;
  std::map<int, Past> pasts_;
  bool gives_last_logits_only_ = false;
};

}  // namespace tw::generate
