#include <tilewright/runtime_error.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "commands.h"
#include "registry.h"
#include "support/error.h"
#include "support/file_ledger.h"
#include "support/parallel.h"
#include "swimlane_command.h"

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
    add_model_commands(app_, registry_);
    add_generate_command(app_, registry_);
    add_machine();
    add_audit();
    add_exchange();
    add_cost();
    add_swimlane();
    add_fill();
    add_examples();
  }

  int execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadCommandLine;
    }
    const int threads = registry_.threads.value_or(std::min(default_thread_count(), kMostThreads));
    require(threads >= 1 && threads <= kMostThreads, "--threads is {}, but must be from 1 to {}",
            threads, kMostThreads);
    set_thread_count(threads);
    FileLedger files;
    const FileLedger::Open open(&files);
    registry_.chosen();
    require(static_cast<bool>(std::cout.flush()), "cannot write to standard output");
    return 0;
  }

 private:
  void add_machine() {
    registry_
        .command(app_, "machine", "Write the IPU21's description, to edit for --machine",
                 [this] { write_machine(machine_file_); })
        ->add_option("-o,--output", machine_file_, "The file to write (default: print it)")
        ->type_name("FILE.json");
  }

  void add_audit() {
    CLI::App* audit =
        registry_.command(app_, "audit", "Show a package's patches and bases, and what they cost",
                          [this] { cli::audit(audit_); });
    audit->add_option("PACKAGE", audit_.package, "A .twp file")->required();
    CLI::Option* against =
        audit->add_option("--against", audit_.against, "Compare with another package")
            ->type_name("OTHER.twp");
    audit
        ->add_option("--phase", audit_.phase,
                     "Show this phase alone: its totals, and its rows with the most patches")
        ->excludes(against);
    audit
        ->add_flag("--all-rows", audit_.all_rows, "With --phase, list every row that sends weights")
        ->needs("--phase");
    registry_.add_threads(audit);
    add_json(audit, audit_.json);
  }

  void add_exchange() {
    CLI::App& group = *app_.add_subcommand("exchange", "Work on exchange problems and rows")
                           ->require_subcommand(1);
    CLI::App* schedule = registry_.command(group, "schedule", "Schedule a problem",
                                           [this] { exchange_schedule(exchange_); });
    schedule->add_option("PROBLEM", exchange_.problem, "A problem file, plain or gzipped")
        ->required();
    schedule->add_option("-o,--output", exchange_.rows, "The rows file to write")->required();

    add_relocation(schedule, exchange_.options);

    CLI::App* simulate =
        registry_.command(group, "simulate", "Execute rows, and check that they solve a problem",
                          [this] { exchange_simulate(exchange_); });
    simulate->add_option("PROBLEM", exchange_.problem, "A problem file, plain or gzipped")
        ->required();
    simulate->add_option("ROWS", exchange_.rows, "A rows file, plain or gzipped")->required();

    CLI::App* save = registry_.command(group, "export", "Write a package's problem and rows",
                                       [this] { exchange_export(exchange_); });
    save->add_option("PACKAGE", exchange_.package, "A .twp file")->required();
    save->add_option("--problem", exchange_.problem, "The problem file to write")->required();
    save->add_option("--rows", exchange_.rows, "The rows file to write")->required();
    save->add_option("--phase", exchange_.phase, "Only this phase, counted from 0");
    for (CLI::App* each : {schedule, simulate, save}) {
      registry_.add_threads(each);
      add_json(each, exchange_.json);
    }
  }

  void add_cost() {
    CLI::App* cost =
        registry_.command(app_, "cost", "Modelled cycles of one kernel call on one tile",
                          [this] { cli::cost(cost_); });
    cost->add_option("KERNEL", cost_.kernel)->required()->check(CLI::IsMember(cost_kernels()));
    cost->add_option("--dtype", cost_.dtype,
                     "For fp8, the operands of a GEMM or else the result (default: f16)")
        ->check(CLI::IsMember({"f32", "f16", "fp8"}));
    cost->add_option("--columns", cost_.columns, "Values in a row; for patches, words")->required();
    cost->add_option("--rows", cost_.rows, "Rows, or a window's positions (default: 1)");
    cost->add_option("--inner", cost_.inner,
                     "The inner extent of a product, or a convolution's channels");
    cost->add_option("--partials", cost_.partials,
                     "Partial sums, moments or parts of a cache to combine");
    cost->add_flag("--executable-weights", cost_.executable_weights,
                   "A GEMM's weights are not in interleaved memory");
    cost->add_flag("--same-element", cost_.same_element,
                   "A cast's input and output share a memory element");
    cost->add_flag("--unaligned", cost_.unaligned,
                   "The rows of bias_gelu are aligned to 4 bytes only");
    cost->add_option("--window", cost_.window,
                     "The side of a convolution's or a pool's window (default: 1)");
    add_machine_flags(cost, cost_.machine);
    add_json(cost, cost_.json);
  }

  void add_swimlane() {
    CLI::App* swimlane =
        registry_.command(app_, "swimlane", "Show where the time of a task runtime's run went",
                          [this] { cli::swimlane(swimlane_); });
    swimlane->add_option("FILE", swimlane_.file, "A trace of the task runtime")->required();
    swimlane->add_option("--against", swimlane_.against, "Compare with another run")
        ->type_name("OTHER");
    add_json(swimlane, swimlane_.json);
  }

  void add_fill() {
    add_json(registry_.command(app_, "fill",
                               "Time the task runtime's three ways to fill a task's arguments",
                               [this] { compare_fill_policies(fill_as_json_); }),
             fill_as_json_);
  }

  /// The examples of one command run as they stand, in their order, from an empty folder.
  void add_examples() {
    const auto show = [](CLI::App* command, std::initializer_list<const char*> examples) {
      std::string text = "Examples:";
      for (const char* example : examples) text.append("\n  tilewright ").append(example);
      command->footer(text);
    };
    const char* compile = "compile builtin:vit-small --precision f16 -o vit.twp";
    const char* save = "exchange export vit.twp --phase 1 --problem problem.json --rows rows.json";
    const char* schedule = "exchange schedule problem.json -o scheduled.json";
    show(&app_, {"run builtin:vit-small --check --report vit.html",
                 "run builtin:vit-small --target cpu --runs 10", "run --help"});
    app_.footer(
        "Commands that come with the Python package:\n"
        "  tilewright-chat   Talk to a language model in the terminal\n"
        "  tilewright-serve  Serve chat, embeddings and reranking by OpenAI's protocol\n"
        "  tilewright-sweep  Compile a model for many variants of the IPU\n\n" +
        app_.get_footer());
    show(app_.get_subcommand("run"),
         {"run builtin:vit-small --check --report vit.html",
          "run builtin:vit-small --precision fp8 --dim batch=2 --outputs out --json",
          "run builtin:vit-small --target cpu --runs 10"});
    show(app_.get_subcommand("compile"),
         {compile, "run vit.twp --check --reference builtin:vit-small"});
    show(app_.get_subcommand("explain"),
         {"explain builtin:vit-small --operator mlp --save-plan plan.json",
          "explain builtin:vit-small --effort 0 --against plan.json"});
    show(app_.get_subcommand("generate"),
         {"generate builtin:smollm2-135m --tokens 1,2,3 --tokens 4,5 --max-new-tokens 8",
          "generate builtin:smollm2-135m --tokens 1,2,3 --precision int8 --report step.html"});
    show(app_.get_subcommand("machine"),
         {"machine -o machine.json",
          "run builtin:vit-small --machine machine.json --set barrier_cycles=1000"});
    show(app_.get_subcommand("audit"), {compile, "audit vit.twp", "audit vit.twp --phase 1"});
    CLI::App* exchange = app_.get_subcommand("exchange");
    show(exchange, {compile, save, schedule, "exchange simulate problem.json scheduled.json"});
    show(exchange->get_subcommand("export"), {compile, save});
    show(exchange->get_subcommand("schedule"), {compile, save, schedule});
    show(exchange->get_subcommand("simulate"),
         {compile, save, "exchange simulate problem.json rows.json"});
    show(app_.get_subcommand("cost"), {"cost gemm --dtype fp8 --rows 82 --inner 192 --columns 160",
                                       "cost sum --columns 2624 --partials 6 --json"});
    show(app_.get_subcommand("fill"), {"fill"});
    show(app_.get_subcommand("swimlane"),
         {"run builtin:vit-small --target cpu --trace trace.json", "swimlane trace.json"});
  }

  CLI::App app_{
      "Runs neural networks on a simulated Graphcore IPU21, or on this machine's cores.\n"
      "All IPU cycles are modelled.",
      "tilewright"};
  Registry registry_;
  ExchangeFlags exchange_;
  std::string machine_file_;
  AuditFlags audit_;
  CostFlags cost_;
  SwimlaneFlags swimlane_;
  bool fill_as_json_ = false;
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
  } catch (const tw::RuntimeError& error) {
    std::cerr << "error: " << error.what() << '\n';
  } catch (const std::bad_alloc&) {
    std::cerr << "error: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "internal error: " << tw::printable(error.what()) << '\n';
  }
  return tw::cli::kRefused;
}
