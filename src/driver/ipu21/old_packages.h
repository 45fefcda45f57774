#pragma once

#include <functional>
#include <span>

#include "targets/ipu21/package/package.h"

/// A package from an earlier release holds arithmetic that the compiler has since mended, and not
/// the model to mend it from. So a run that shows signs of those faults fails.
namespace tw {

/// Until version 3, Softmax gave zeros for a row of nothing but -inf, whether or not the model
/// asked for that. This gives such rows NaN, which fails the run, unless the package shows it did.
ipu::Package with_old_softmax_marked(ipu::Package package);

/// `run` gives the outputs for other inputs of the device. Throws Error if the outputs may be
/// wrong.
void require_no_old_fault(const ipu::Package& package, std::span<const Tensor> device_inputs,
                          const NamedTensors& outputs,
                          const std::function<NamedTensors(std::span<const Tensor>)>& run);

}  // namespace tw
