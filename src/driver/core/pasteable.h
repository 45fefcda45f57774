#pragma once

#include <optional>

#include "driver/core/options.h"
#include "report/command.h"

/// Commands for reports, with the user's own model, inputs and flags.
namespace tw::driver {

/// A `run` of the same model in the same way, which writes no file. A session's inputs are in no
/// file, so its command has seeded ones of these `types`. Nothing if no command could do that.
std::optional<report::Command> same_run(const Options& options,
                                        const std::vector<graph::InputSpec>& inputs,
                                        const graph::InputTypes& types);

struct LargerBatch {
  report::Command command;
  graph::InputTypes types;
  std::string dimension;
};
/// `run` on seeded inputs, with `factor` times the leading dimension that all inputs share.
std::optional<LargerBatch> with_larger_batch(const report::Command& run,
                                             const std::vector<graph::InputSpec>& inputs,
                                             const graph::InputTypes& types, int factor);

/// The command that has the options of a session, but for its dimensions.
report::Command command_of_session(const Options& options, const ModelFile& model);

}  // namespace tw::driver
