#pragma once

#include "driver/core/options.h"

namespace tw::generate {

/// Whether the model has to be `calibrated` for these options.
bool needs_calibration(const driver::Options& options);

/// The options, with what int8 and int4 need to know of this model: how large each input of each
/// matrix tends to be. That comes from the user's cache, or else from a short run on the cpu
/// target. `checkpoint` is null for an ONNX file.
driver::Options calibrated(driver::Options options, const std::string& model,
                           const hub::Checkpoint* checkpoint);

}  // namespace tw::generate
