#pragma once

#include "driver/core/backend.h"

/// The one way to load, run and check a model, for the command line and for sessions alike.
namespace tw::driver {

/// The same with every default filled in that does not depend on the model. Throws Error for a
/// value that is out of range, or that does not apply to the target or to a package.
Options validated(Options options, const ModelFile& model);

/// `options` have been validated.
std::unique_ptr<Backend> load_backend(const ModelFile& model, const Options& options);

}  // namespace tw::driver
