#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <optional>

#include "commands.h"
#include "targets/ipu21/exchange/relocation.h"

namespace tw::cli {

/// Where commands declare themselves, and what parsing chose.
struct Registry {
  /// `action` runs only once the whole command line has parsed.
  CLI::App* command(CLI::App& parent, const char* name, const char* description,
                    const std::function<void()>& action) {
    return parent.add_subcommand(name, description)->callback([this, action] { chosen = action; });
  }
  void add_threads(CLI::App* command) {
    command->add_option("--threads", threads, "Host threads (default: one for each physical core)");
  }

  std::function<void()> chosen;
  std::optional<int> threads;
};

inline void add_json(CLI::App* command, bool& flag) {
  command->add_flag("--json", flag, "Print one JSON object");
}
void add_relocation(CLI::App* command, ipu::exchange::Options& options);

void add_machine_flags(CLI::App* command, MachineFlags& machine);
/// What steers the compiler of ipu21, the machine included.
void add_compiler_flags(CLI::App* command, ModelFlags& model);

/// The commands that take a model.
void add_model_commands(CLI::App& app, Registry& registry);
void add_generate_command(CLI::App& app, Registry& registry);

}  // namespace tw::cli
