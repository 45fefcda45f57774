#pragma once

#include <optional>
#include <string>

#include "driver/core/backend.h"
#include "support/agreement.h"

namespace tw::driver {

struct CheckResult {
  // The worst of all outputs.
  double min_cosine = 1;
  double relative_error = 0;
  double max_abs_error = 0;
  /// If an output falls short: which one, and the first node that diverges.
  std::optional<std::string> failure;

  void add(const Agreement& agreement);
};

/// Compares `outputs`, which the backend gave for `inputs`, with the reference interpreter's on
/// `file` as it is imported, before any pass. If they differ, it runs the backend again to find
/// where. The cosine defaults to that of the backend's precision, or of int8 for an output that
/// depends on a rounding to it.
CheckResult check(Backend& backend, const ModelFile& file, const NamedTensors& inputs,
                  const NamedTensors& outputs, std::optional<double> given_cosine);

}  // namespace tw::driver
