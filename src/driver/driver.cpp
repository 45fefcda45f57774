#include "driver/driver.h"

#include "driver/ipu21/ipu21_backend.h"
#include "driver/tiled/tiled_backend.h"

namespace tw::driver {

std::unique_ptr<Backend> load_backend(const ModelFile& model, const Options& options) {
  if (options.interprets) return load_for_reference(model);
  if (options.target != Target::kIpu21) return std::make_unique<TiledBackend>(model, options);
  return std::make_unique<Ipu21Backend>(model, options);
}

}  // namespace tw::driver
