#include "driver/ipu21/float64_check.h"

#include "driver/core/reference_run.h"
#include "support/agreement.h"
#include "support/error.h"

namespace tw {

void require_float64_digits(const graph::Graph& model, const NamedTensors& inputs,
                            const NamedTensors& outputs, DType precision,
                            const std::function<NamedTensors()>& probe) {
  const double cosine = default_min_cosine(precision);
  for (const auto& [name, wanted] : driver::run_reference(model, inputs)) {
    if (const auto shortfall = compare(outputs.at(name), wanted).shortfall(cosine)) {
      fail(
          "ipu21 has no float64, and in {} output '{}' {}; {}\n"
          "  help: use {}--target cpu, which computes in float64",
          name_of(precision), name, *shortfall,
          driver::first_divergence(model, inputs, probe(), name, cosine)
              .value_or(driver::kNoDivergence),
          precision == DType::kF32 ? "" : "--precision f32, or ");
    }
  }
}

}  // namespace tw
