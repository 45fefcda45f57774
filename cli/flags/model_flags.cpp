// The flags of the commands that take a model.

#include <charconv>
#include <memory>

#include "commands.h"
#include "registry.h"

namespace tw::cli {
namespace {

/// A flag that is "auto", or one of `names`, which follow the order of the enumeration.
template <class Enum>
void add_choice(CLI::App* command, const char* flag, std::optional<Enum>& choice,
                std::vector<std::string> names, const char* description) {
  const auto choose = [&choice, names](const std::string& name) {
    if (name != "auto") choice = static_cast<Enum>(std::ranges::find(names, name) - names.begin());
  };
  names.insert(names.begin(), "auto");
  command->add_option_function<std::string>(flag, choose, description)->check(CLI::IsMember(names));
}

report::Command as_typed(const CLI::App& command, const std::string& model) {
  report::Command typed{command.get_name(), model};
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_lnames().empty()) continue;
    const std::string name = "--" + option->get_lnames()[0];
    for (const std::string& value : option->results())
      typed.flags.push_back(
          {name, option->get_expected_min() > 0 ? std::optional(value) : std::nullopt});
  }
  return typed;
}

std::string assignment(const std::string& text) {
  return text.find('=') == std::string::npos ? "needs the form NAME=VALUE" : "";
}

void add_report(CLI::App* command, ModelFlags& model, std::string& page) {
  command->add_option("--report", page, "Write a page that shows where the time went")
      ->type_name("FILE.html");
  command->add_flag("--no-advice", model.no_advice,
                    "Leave out the report's advice, each piece of which takes a compile");
}

void add_model_flags(CLI::App* command, Registry& registry, ModelFlags& model,
                     bool takes_packages) {
  command->parse_complete_callback(
      [&model, command] { model.typed = as_typed(*command, model.model); });
  const auto number = [](const std::string& text) {
    const char* end = text.data() + text.size();
    std::int64_t value = 0;
    const auto parsed = std::from_chars(text.data() + (text.rfind('=') + 1), end, value);
    return parsed.ec == std::errc() && parsed.ptr == end ? "" : "needs a whole number after the =";
  };
  command
      ->add_option("MODEL", model.model,
                   std::string("FILE.onnx, ") + (takes_packages ? "FILE.twp, " : "") +
                       "builtin:vit-small or builtin:siglip-so400m" +
                       (takes_packages ? "" : "; or a decoder, as for generate"))
      ->required();
  command
      ->add_option("--inputs", model.inputs_folder,
                   "Read NAME.npy for each input, from a folder or an .npz file")
      ->type_name("DIR");
  command->add_option("--input", model.inputs, "Read one input")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false)
      ->check(assignment);
  command->add_option("--dim", model.dimensions, "Set a symbolic dimension")
      ->type_name("NAME=N")
      ->allow_extra_args(false)
      ->check(assignment)
      ->check(number);
  command
      ->add_option("--precision", model.precision,
                   "On ipu21 f32, f16 or fp8 (default: the model's own); on cpu f32 (default), "
                   "bf16 or int8; on cuda f16 (default), bf16, int8 or int4")
      ->check(CLI::IsMember({"f32", "f16", "fp8", "bf16", "int8", "int4"}));
  add_compiler_flags(command, model);
  command->add_option(
      "--cache-tokens", model.cache_tokens,
      "For a decoder's step: the tokens that the cache holds of each sequence (default: 256)");
  command
      ->add_option("--calibrate", model.calibrate,
                   "Choose FP8 scales from the samples in DIR (default: from the inputs)")
      ->type_name("DIR");
  command
      ->add_option(
          "--cost-model", model.cost_model,
          "How estimates price an exchange; per-fragment is a known bad one, for comparison")
      ->check(CLI::IsMember({"payload", "per-fragment"}));
  command->add_option("--dump", model.dump, "Print a stage's result; cpu has graph and tiles")
      ->check(CLI::IsMember(dump_stages()));
  registry.add_threads(command);
  add_json(command, model.json);
}

void add_run(CLI::App& app, Registry& registry) {
  const auto model = std::make_shared<ModelFlags>();
  const auto flags = std::make_shared<RunFlags>();
  CLI::App* run = registry.command(app, "run", "Compile a model and run it", [=, &registry] {
    model->threads = registry.threads;
    cli::run(*model, *flags);
  });
  add_model_flags(run, registry, *model, true);
  run->add_option("--target", flags->target,
                  "The simulated chip (default), this machine's cores, its GPU, or the reference "
                  "interpreter")
      ->check(CLI::IsMember({"ipu21", "cpu", "cuda", "reference"}));
  run->add_option("--outputs", flags->outputs_folder, "Write DIR/NAME.npy for each output")
      ->type_name("DIR");
  run->add_option("--runs", flags->runs, "Inferences to run; the median time is reported");
  run->add_flag("--skip-padding", flags->skip_padding,
                "On cpu, do no work for tokens that the mask hides, and give zeros there");
  CLI::Option* check =
      run->add_flag("--check", flags->check, "Compare with the reference interpreter");
  run->add_option("--min-cosine", flags->min_cosine,
                  "The cosine that --check asks of each output, which also bounds its relative "
                  "error (default: 0.99999 in f32, 0.999 in f16, 0.99 in fp8)")
      ->needs(check);
  run->add_option("--reference", flags->reference, "The model to check a package against")
      ->type_name("MODEL")
      ->needs(check);
  add_report(run, *model, flags->report);
  run->add_option("--trace", flags->trace, "Write a trace for Perfetto")->type_name("FILE.json");
}

void add_compile(CLI::App& app, Registry& registry) {
  const auto model = std::make_shared<ModelFlags>();
  const auto output = std::make_shared<std::string>();
  const auto page = std::make_shared<std::string>();
  CLI::App* compile = registry.command(app, "compile", "Compile a model to a package",
                                       [=] { cli::compile(*model, *output, *page); });
  add_model_flags(compile, registry, *model, false);
  compile->add_option("-o,--output", *output, "The package to write")
      ->type_name("FILE.twp")
      ->required();
  add_report(compile, *model, *page);
}

void add_explain(CLI::App& app, Registry& registry) {
  const auto model = std::make_shared<ModelFlags>();
  const auto flags = std::make_shared<ExplainFlags>();
  CLI::App* explain = registry.command(
      app, "explain", "Show a plan's choices, their runners-up, and estimates beside schedules",
      [=] { cli::explain(*model, *flags); });
  add_model_flags(explain, registry, *model, false);
  explain->add_option("--against", flags->against, "Break down the difference from this plan")
      ->type_name("PLAN.json");
  explain->add_option("--runners-up", flags->runners_up,
                      "How many to price for each choice (default: 2, or 0 with --against)");
  explain->add_option("--operator", flags->only, "Show only operators with this in their name")
      ->type_name("TEXT");
}

}  // namespace

void add_relocation(CLI::App* command, ipu::exchange::Options& options) {
  add_choice(command, "--relocation", options.rules.relocation,
             {"patch", "base", "switch", "split"}, "How rows follow weights through a Repeat");
  add_choice(command, "--patcher", options.rules.patcher, {"supervisor", "workers"},
             "Who applies patch lists");
  add_choice(
      command, "--pointers", options.rules.pointers, {"early", "on-arrival"},
      "When receive addresses are set; on-arrival needs more patches, and is for comparison");
  add_choice(command, "--order", options.rules.order, {"grouped", "mixed"},
             "The order of a phase's messages; mixed needs more patches, and is for comparison");
}

void add_machine_flags(CLI::App* command, MachineFlags& machine) {
  command->add_option("--machine", machine.file, "Model the machine that this file describes")
      ->type_name("FILE.json");
  command->add_option("--set", machine.settings, "Change one of the machine's numbers")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false)
      ->check(assignment);
}

void add_compiler_flags(CLI::App* command, ModelFlags& model) {
  command->add_option("--tiles", model.tiles,
                      "Tiles to use on each chip, from 16 to 1472 (default: 1472)");
  command->add_option("--chips", model.chips,
                      "Cut the model over so many chips in a line, up to 8 (default: 1)");
  add_machine_flags(command, model.machine);
  command->add_option("--effort", model.effort, effort_help());
  command
      ->add_option("--plan", model.plan, "Keep the choices in this plan, and search for the rest")
      ->type_name("FILE.json");
  command->add_option("--save-plan", model.save_plan, "Write every choice that was made")
      ->type_name("FILE.json");
  add_relocation(command, model.exchange);
}

void add_model_commands(CLI::App& app, Registry& registry) {
  add_run(app, registry);
  add_compile(app, registry);
  add_explain(app, registry);
}

}  // namespace tw::cli
