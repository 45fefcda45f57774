#include "driver/core/backend.h"

#include "support/error.h"
#include "targets/ipu21/compile/compile.h"

namespace tw::driver {

DType Backend::precision_for(const graph::Graph& model) const { return ipu::own_precision(model); }
std::int64_t Backend::cycles() { fail("only the ipu21 target has modelled cycles"); }
std::string Backend::audit() { fail("only the ipu21 target has an audit"); }

graph::InputTypes input_types(const ModelFile& model, const std::vector<graph::InputSpec>& inputs,
                              graph::Dimensions dimensions, const NamedTensors& given) {
  require(dimensions.empty() || !model.is_package(),
          "'{}' is compiled already, and --dim applies when compiling", model.name);
  if (model.is_builtin() && given.empty()) dimensions.merge(model.builtin().usual_dimensions());
  return graph::resolve(inputs, dimensions, given);
}

}  // namespace tw::driver
