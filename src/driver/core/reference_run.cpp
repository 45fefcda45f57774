#include "driver/core/reference_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "driver/files/tensor_files.h"
#include "reference/interpreter.h"
#include "support/agreement.h"

namespace tw::driver {

NamedTensors run_reference(const graph::Graph& model, const NamedTensors& inputs) {
  const std::vector<Tensor> results = reference::run(model, in_input_order(model, inputs));
  NamedTensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i) outputs[model.outputs[i].name] = results[i];
  return outputs;
}

std::optional<std::string> first_divergence(const graph::Graph& model, const NamedTensors& inputs,
                                            const NamedTensors& probed, const std::string& output,
                                            double min_cosine) {
  const auto last = std::ranges::find(model.outputs, output, &graph::Output::name);
  std::optional<std::string> found;
  reference::run(
      model, in_input_order(model, inputs),
      [&](const graph::Node& node, graph::ValueId id, const Tensor& wanted) {
        if (found) return;
        const auto probe = probed.find(model.values[id].name);
        const bool comparable = probe != probed.end() && probe->second.count() == wanted.count();
        const auto shortfall =
            comparable ? compare(probe->second, wanted).shortfall(min_cosine) : std::nullopt;
        if (shortfall) {
          found = fmt::format("the first to diverge is {}, which {}", to_string(node.origin),
                              *shortfall);
        } else if (last != model.outputs.end() && id == last->value) {
          found = fmt::format("the first to diverge is {}, which makes that output",
                              to_string(node.origin));
        }
      });
  return found;
}

}  // namespace tw::driver
