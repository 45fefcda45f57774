#pragma once

#include <functional>
#include <optional>
#include <string>

#include "graph/graph.h"
#include "support/agreement.h"

namespace tw {

NamedTensors run_reference(const graph::Graph& model, const NamedTensors& inputs);

struct CheckResult {
  // The worst of all outputs.
  double min_cosine = 1;
  double relative_error = 0;
  double max_abs_error = 0;
  /// If an output falls short: which one, and the first node that diverges.
  std::optional<std::string> failure;
};

/// Sees one of the model's tensors, by its name.
using Probe = std::function<void(const std::string& name, const Tensor& value)>;

/// Compares `outputs`, which a target gave for `inputs`, with the reference interpreter's on the
/// model as it was imported, before any pass. If they differ, `rerun` has to run the target again
/// and show every tensor that it stores.
CheckResult check(const graph::Graph& model, const NamedTensors& inputs,
                  const NamedTensors& outputs, double min_cosine,
                  const std::function<void(const Probe&)>& rerun);

}  // namespace tw
