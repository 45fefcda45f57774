#pragma once

#include <tilewright/generator.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "report/command.h"
#include "targets/ipu21/exchange/relocation.h"

/// Each command takes its parsed flags. Refused input and a failed check throw Error.
namespace tw::cli {

struct MachineFlags {
  std::string file;
  std::vector<std::string> settings;  // KEY=VALUE
};

struct ModelFlags {
  std::string model;
  std::string inputs_folder;
  std::vector<std::string> inputs;      // NAME=FILE
  std::vector<std::string> dimensions;  // NAME=N
  std::string precision;
  std::optional<int> tiles;
  std::optional<int> chips;
  ipu::exchange::Options exchange;
  std::optional<int> effort;
  std::string calibrate;
  std::string plan;
  std::string save_plan;
  std::string cost_model;
  std::string dump;
  MachineFlags machine;
  std::int64_t cache_tokens = 0;
  bool no_advice = false;
  std::optional<int> threads;
  bool json = false;
  report::Command typed;  // All of the command's flags.
};

struct RunFlags {
  std::string target = "ipu21";
  std::string outputs_folder = {};
  int runs = 1;
  bool skip_padding = false;
  bool check = false;
  std::optional<double> min_cosine = {};
  std::string reference = {};
  std::string report = {};
  std::string trace = {};
};

struct ExplainFlags {
  std::string against;
  std::optional<int> runners_up;
  std::string only;
};

std::vector<std::string> dump_stages();
std::string effort_help();

void explain(const ModelFlags& model, const ExplainFlags& flags);
void run(const ModelFlags& model, const RunFlags& flags);
void compile(const ModelFlags& flags, const std::string& output, const std::string& page);
/// Prints the IPU21's description if `output` is empty.
void write_machine(const std::string& output);

struct GenerateFlags {
  ModelFlags compiler;  // Only the flags that `add_compiler_flags` gives.
  std::string model;
  std::vector<std::string> prompts;
  GenerateOptions options;
  std::string target = "cpu";
  std::string precision;
  std::vector<std::string> biases;
  std::int64_t cache_tokens = 0;
  int cache_bits = 0;
  std::string draft;
  bool no_speculation = false;
  bool check = false;
  std::optional<double> min_cosine;
  bool no_gating = false;
  std::string fill;
  std::string dump;
  std::string report;
  std::string trace;
  std::optional<int> threads;
  bool json = false;
};

void generate_tokens(const GenerateFlags& flags);

struct ExchangeFlags {
  std::string package;
  std::string problem;
  std::string rows;
  std::optional<std::int64_t> phase;
  /// A file has few phases, so each gets a longer search than those of a model.
  ipu::exchange::Options options{.effort = 1'500'000, .most_attempts = 48};
  bool json = false;
};

void exchange_schedule(const ExchangeFlags& flags);
void exchange_simulate(const ExchangeFlags& flags);
void exchange_export(const ExchangeFlags& flags);

struct AuditFlags {
  std::string package;
  std::string against;
  std::optional<std::int64_t> phase;
  bool all_rows = false;
  bool json = false;
};

void audit(const AuditFlags& flags);

void compare_fill_policies(bool json);

struct CostFlags {
  MachineFlags machine;
  std::string kernel;
  std::string dtype = "f16";
  std::int64_t rows = 1;
  std::int64_t columns = 0;
  std::optional<std::int64_t> inner;
  std::optional<std::int64_t> partials;
  std::int64_t window = 1;
  bool executable_weights = false;
  bool same_element = false;
  bool unaligned = false;
  bool json = false;
};

std::vector<std::string> cost_kernels();
void cost(const CostFlags& flags);

}  // namespace tw::cli
