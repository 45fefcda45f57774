#include "driver/core/pasteable.h"

#include <fmt/format.h>

#include <set>

#include "report/ipu_advice.h"
#include "support/error.h"

namespace tw::driver {
namespace {

using report::Command;

graph::Dimensions dimensions_of(const std::vector<graph::InputSpec>& inputs,
                                const graph::InputTypes& types) {
  graph::Dimensions found;
  for (const graph::InputSpec& input : inputs) {
    const auto type = types.find(input.name);
    if (type == types.end() || !input.dimensions) continue;
    for (std::size_t axis = 0; axis < input.dimensions->size(); ++axis) {
      const std::string& symbol = (*input.dimensions)[axis].symbol;
      if (!symbol.empty()) found[symbol] = type->second.shape[axis];
    }
  }
  return found;
}

/// Nothing if the dimensions do not settle every shape.
std::optional<graph::InputTypes> types_for(const std::vector<graph::InputSpec>& inputs,
                                           const graph::Dimensions& dimensions) {
  try {
    return graph::resolve(inputs, dimensions, {});
  } catch (const Error&) {
    return {};
  }
}

Command on_seeded_inputs(const Command& run, const graph::Dimensions& dimensions) {
  Command result = run.without({"--inputs", "--input", "--dim"});
  for (const auto& [name, size] : dimensions)
    result.flags.push_back({"--dim", fmt::format("{}={}", name, size)});
  return result;
}

}  // namespace

std::optional<Command> same_run(const Options& options, const std::vector<graph::InputSpec>& inputs,
                                const graph::InputTypes& types) {
  if (!options.command || !options.advises) return {};
  Command run = options.command->without(
      {"--output", "--outputs", "--report", "--trace", "--save-plan", "--dump", "--json"});
  run.verb = "run";
  if (options.from_flags) return run;
  const graph::Dimensions dimensions = dimensions_of(inputs, types);
  if (types_for(inputs, dimensions) != types) return {};
  return on_seeded_inputs(run, dimensions);
}

std::optional<LargerBatch> with_larger_batch(const Command& run,
                                             const std::vector<graph::InputSpec>& inputs,
                                             const graph::InputTypes& types, int factor) {
  std::set<std::string> leading;
  for (const graph::InputSpec& input : inputs) {
    if (types.contains(input.name) && input.dimensions && !input.dimensions->empty())
      leading.insert(input.dimensions->front().symbol);
  }
  if (leading.size() != 1 || leading.contains("")) return {};
  graph::Dimensions dimensions = dimensions_of(inputs, types);
  dimensions.at(*leading.begin()) *= factor;
  const auto larger = types_for(inputs, dimensions);
  if (!larger) return {};
  return LargerBatch{on_seeded_inputs(run, dimensions), *larger, *leading.begin()};
}

Command command_of_session(const Options& options, const ModelFile& model) {
  Command command{"run",
                  model.is_builtin() ? model.name : std::filesystem::absolute(model.name).string()};
  const auto add = [&](bool given, const char* name, std::optional<std::string> value) {
    if (given) command.flags.push_back({name, std::move(value)});
  };
  add(options.target != Target::kIpu21, "--target", std::string(name_of(options.target)));
  add(options.precision.has_value(), "--precision",
      report::precision_flag(options.precision.value_or(DType::kF32)));
  add(options.tiles.has_value(), "--tiles", std::to_string(options.tiles.value_or(0)));
  add(options.chips.has_value(), "--chips", std::to_string(options.chips.value_or(0)));
  add(options.effort.has_value(), "--effort", std::to_string(options.effort.value_or(0)));
  add(!options.calibration.empty(), "--calibrate", options.calibration.string());
  add(options.skip_padding, "--skip-padding", {});
  return command;
}

}  // namespace tw::driver
