#pragma once

#include <optional>
#include <string>

#include "api/ipu_program.h"
#include "support/agreement.h"

namespace tw {

double default_min_cosine(DType precision);

NamedTensors run_reference(const graph::Graph& model, const NamedTensors& inputs);

struct CheckResult {
  Agreement worst;
  /// If an output falls short: which one, and the first node that diverges.
  std::optional<std::string> failure;
};

/// Compares `outputs`, which `program` gave for `inputs`, with the reference interpreter's on the
/// model as it was imported, before any pass.
CheckResult check(IpuProgram& program, const graph::Graph& model, const NamedTensors& inputs,
                  const NamedTensors& outputs, double min_cosine);

}  // namespace tw
