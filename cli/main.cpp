#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <functional>
#include <iostream>

#include "commands.h"
#include "ipu/compile/compile.h"
#include "support/error.h"
#include "support/parallel.h"

namespace tw::cli {
namespace {

constexpr int kRefused = 1;
constexpr int kBadCommandLine = 2;
constexpr int kMostThreads = 1024;

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "tilewright " TILEWRIGHT_VERSION);
    app_.require_subcommand(1);
    app_.footer("Example: tilewright run builtin:vit-small --check");
    add_run();
    add_compile();
    add_audit();
    add_exchange();
    add_cost();
  }

  int execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadCommandLine;
    }
    if (threads_) {
      require(*threads_ >= 1 && *threads_ <= kMostThreads,
              "--threads is {}, but must be from 1 to {}", *threads_, kMostThreads);
      set_thread_count(*threads_);
    }
    chosen_();
    require(static_cast<bool>(std::cout.flush()), "cannot write to standard output");
    return 0;
  }

 private:
  CLI::App* command(CLI::App& parent, const char* name, const char* description,
                    const std::function<void()>& action) {
    return parent.add_subcommand(name, description)->callback([this, action] { chosen_ = action; });
  }

  static void add_json(CLI::App* command, bool& flag) {
    command->add_flag("--json", flag, "Print one JSON object");
  }
  void add_threads(CLI::App* command) {
    command->add_option("--threads", threads_, "Host threads (default: every core)");
  }

  /// A flag that is "auto", or one of `names`, which follow the order of the enumeration.
  template <class Enum>
  static void add_choice(CLI::App* command, const char* flag, std::optional<Enum>& choice,
                         std::vector<std::string> names, const char* description) {
    const auto choose = [&choice, names](const std::string& name) {
      if (name != "auto")
        choice = static_cast<Enum>(std::ranges::find(names, name) - names.begin());
    };
    names.insert(names.begin(), "auto");
    command->add_option_function<std::string>(flag, choose, description)
        ->check(CLI::IsMember(names));
  }

  static void add_relocation(CLI::App* command, ipu::exchange::Options& options) {
    add_choice(command, "--relocation", options.relocation, {"patch", "base", "switch", "split"},
               "How rows follow weights through a Repeat");
    add_choice(command, "--patcher", options.patcher, {"supervisor", "workers"},
               "Who applies patch lists");
  }

  void add_model_flags(CLI::App* command) {
    const auto assignment = [](const std::string& text) {
      return text.find('=') == std::string::npos ? "needs the form NAME=VALUE" : "";
    };
    const auto number = [](const std::string& text) {
      const char* end = text.data() + text.size();
      std::int64_t value = 0;
      const auto parsed = std::from_chars(text.data() + (text.rfind('=') + 1), end, value);
      return parsed.ec == std::errc() && parsed.ptr == end ? ""
                                                           : "needs a whole number after the =";
    };
    command
        ->add_option("MODEL", model_.model,
                     "FILE.onnx, FILE.twp, builtin:vit-small or builtin:siglip-so400m")
        ->required();
    command->add_option("--inputs", model_.inputs_folder, "Read DIR/NAME.npy for each input")
        ->type_name("DIR");
    command->add_option("--input", model_.inputs, "Read one input")
        ->type_name("NAME=FILE.npy")
        ->allow_extra_args(false)
        ->check(assignment);
    command->add_option("--dim", model_.dimensions, "Set a symbolic dimension")
        ->type_name("NAME=N")
        ->allow_extra_args(false)
        ->check(assignment)
        ->check(number);
    command
        ->add_option("--precision", model_.precision,
                     "Device arithmetic (default: the model's own)")
        ->check(CLI::IsMember({"f32", "f16", "fp8"}));
    command->add_option("--tiles", model_.tiles, "Tiles to use, from 16 to 1472 (default: 1472)");
    command->add_option("--dump", model_.dump, "Print a stage's result")
        ->check(CLI::IsMember(std::vector<std::string>(ipu::kStages.begin(), ipu::kStages.end())));
    add_relocation(command, model_.exchange);
    add_threads(command);
    add_json(command, model_.json);
  }

  void add_run() {
    CLI::App* run =
        command(app_, "run", "Compile a model and run it", [this] { cli::run(model_, run_); });
    add_model_flags(run);
    run->add_option("--target", run_.target,
                    "The simulated chip (default), or the reference interpreter")
        ->check(CLI::IsMember({"ipu21", "cpu", "reference"}));
    run->add_option("--outputs", run_.outputs_folder, "Write DIR/NAME.npy for each output")
        ->type_name("DIR");
    run->add_option("--runs", run_.runs, "Inferences to run; the median time is reported");
    CLI::Option* check =
        run->add_flag("--check", run_.check, "Compare with the reference interpreter");
    run->add_option("--min-cosine", run_.min_cosine,
                    "What --check asks of each output (default: 0.99999 in f32, 0.999 in f16)")
        ->needs(check);
    run->add_option("--reference", run_.reference, "The model to check a package against")
        ->type_name("MODEL")
        ->needs(check);
  }

  void add_compile() {
    CLI::App* compile = command(app_, "compile", "Compile a model to a package",
                                [this] { cli::compile(model_, output_); });
    add_model_flags(compile);
    compile->add_option("-o,--output", output_, "The package to write")
        ->type_name("FILE.twp")
        ->required();
  }

  void add_audit() {
    CLI::App* audit =
        command(app_, "audit", "Show a package's patches and bases, and what they cost",
                [this] { cli::audit(audit_); });
    audit->add_option("PACKAGE", audit_.package, "A .twp file")->required();
    CLI::Option* against =
        audit->add_option("--against", audit_.against, "Compare with another package")
            ->type_name("OTHER.twp");
    audit->add_option("--phase", audit_.phase, "Also list this phase's rows and patches")
        ->excludes(against);
    add_threads(audit);
    add_json(audit, audit_.json);
  }

  void add_exchange() {
    CLI::App& group = *app_.add_subcommand("exchange", "Work on exchange problems and rows")
                           ->require_subcommand(1);
    CLI::App* schedule =
        command(group, "schedule", "Schedule a problem", [this] { exchange_schedule(exchange_); });
    schedule->add_option("PROBLEM", exchange_.problem, "A problem file, plain or gzipped")
        ->required();
    schedule->add_option("-o,--output", exchange_.rows, "The rows file to write")->required();

    add_relocation(schedule, exchange_.options);

    CLI::App* simulate =
        command(group, "simulate", "Execute rows, and check that they solve a problem",
                [this] { exchange_simulate(exchange_); });
    simulate->add_option("PROBLEM", exchange_.problem, "A problem file, plain or gzipped")
        ->required();
    simulate->add_option("ROWS", exchange_.rows, "A rows file, plain or gzipped")->required();

    CLI::App* save = command(group, "export", "Write a package's problem and rows",
                             [this] { exchange_export(exchange_); });
    save->add_option("PACKAGE", exchange_.package, "A .twp file")->required();
    save->add_option("--problem", exchange_.problem, "The problem file to write")->required();
    save->add_option("--rows", exchange_.rows, "The rows file to write")->required();
    save->add_option("--phase", exchange_.phase, "Only this phase, counted from 0");
    for (CLI::App* each : {schedule, simulate, save}) {
      add_threads(each);
      add_json(each, exchange_.json);
    }
  }

  void add_cost() {
    CLI::App* cost = command(app_, "cost", "Modelled cycles of one kernel call on one tile",
                             [this] { cli::cost(cost_); });
    cost->add_option("KERNEL", cost_.kernel)->required()->check(CLI::IsMember(cost_kernels()));
    cost->add_option("--dtype", cost_.dtype,
                     "For fp8, the operands of a GEMM or else the result (default: f16)")
        ->check(CLI::IsMember({"f32", "f16", "fp8"}));
    cost->add_option("--columns", cost_.columns, "Values in a row; for patches, words")->required();
    cost->add_option("--rows", cost_.rows, "Rows (default: 1)");
    cost->add_option("--inner", cost_.inner, "The inner extent of a GEMM");
    cost->add_option("--partials", cost_.partials, "Partial sums or moments to combine");
    cost->add_flag("--executable-weights", cost_.executable_weights,
                   "A GEMM's weights are not in interleaved memory");
    cost->add_flag("--same-element", cost_.same_element,
                   "A cast's input and output share a memory element");
    cost->add_flag("--unaligned", cost_.unaligned,
                   "The rows of bias_gelu are aligned to 4 bytes only");
    add_json(cost, cost_.json);
  }

  CLI::App app_{
      "Compiles neural networks onto the Graphcore IPU21, and simulates them. All IPU cycles are "
      "modelled.",
      "tilewright"};
  std::function<void()> chosen_;
  std::optional<int> threads_;
  ModelFlags model_;
  RunFlags run_;
  std::string output_;
  ExchangeFlags exchange_;
  AuditFlags audit_;
  CostFlags cost_;
};

}  // namespace
}  // namespace tw::cli

int main(int argc, char** argv) {
  // A closed pipe or a file size limit should fail the write, not end the process.
  for (const int signal : {SIGPIPE, SIGXFSZ}) static_cast<void>(std::signal(signal, SIG_IGN));
  try {
    return tw::cli::CommandLine().execute(argc, argv);
  } catch (const tw::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
  } catch (const std::bad_alloc&) {
    std::cerr << "error: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "internal error: " << error.what() << '\n';
  }
  return tw::cli::kRefused;
}
