#include "commands.h"
#include "generate/sampling_options.h"
#include "registry.h"

namespace tw::cli {
namespace {

void add_sampling_flags(CLI::App* command, GenerateFlags& flags) {
  GenerateOptions& options = flags.options;
  command->add_option("--max-new-tokens", options.max_new_tokens, "For each prompt (default: 128)");
  command->add_flag("--ignore-eos", options.ignore_eos, "Go on past the model's stop tokens");
  command->add_option("--stop-token", options.stop_tokens, "One more token that ends a reply")
      ->allow_extra_args(false);
  for (const generate::SamplingOption& option : generate::sampling_options()) {
    std::string flag = "--" + std::string(option.name);
    std::ranges::replace(flag, '_', '-');
    std::visit(
        [&](auto field) { command->add_option(flag, options.*field, std::string(option.help)); },
        option.field);
  }
  command->add_option("--logit-bias", flags.biases, "Add to a token's logit")
      ->type_name("TOKEN=BIAS")
      ->allow_extra_args(false);
  command->add_option("--seed", options.seed, "For sampling (default: 0)");
  command->add_option(
      "--logprobs", options.logprobs,
      "Give each new token's log-probability, and in JSON so many of the likeliest");
  command->add_option("--prompt-logprobs", options.prompt_logprobs,
                      "The same for the prompt's tokens");
}

}  // namespace

void add_generate_command(CLI::App& app, Registry& registry) {
  const auto flags = std::make_shared<GenerateFlags>();
  CLI::App* command =
      registry.command(app, "generate", "Continue prompts with a language model", [=, &registry] {
        flags->threads = registry.threads;
        generate_tokens(*flags);
      });
  command
      ->add_option(
          "MODEL", flags->model,
          "A folder with config.json and safetensors, a GGUF file, a decoder's ONNX file, or "
          "builtin:smollm2-135m, builtin:qwen3-0.6b or builtin:llama-3.2-1b")
      ->required();
  command->add_option("--tokens", flags->prompts, "A prompt; give it again for each of a batch")
      ->type_name("1,2,3")
      ->allow_extra_args(false)
      ->required();
  add_sampling_flags(command, *flags);
  command
      ->add_option("--target", flags->target,
                   "This machine's cores (default), its GPU, or the simulated chip")
      ->check(CLI::IsMember({"cpu", "cuda", "ipu21"}));
  command
      ->add_option("--precision", flags->precision,
                   "Of the weights (default: on cpu as the file has them, on cuda and ipu21 f16)")
      ->check(CLI::IsMember({"f32", "f16", "fp8", "bf16", "int8", "int4"}));
  command->add_option("--cache-tokens", flags->cache_tokens,
                      "The most that the cache holds (default: what memory allows); on ipu21, of "
                      "each sequence (default: the longest prompt with its new tokens)");
  command->add_option("--cache-bits", flags->cache_bits,
                      "On cpu, of each key and value in the cache: 8, 16 or 32 (default: 16, or 32 "
                      "with float32 products)");
  CLI::Option* draft = command->add_option(
      "--draft", flags->draft, "A small model that guesses tokens, for the model to check");
  draft->type_name("MODEL");
  command
      ->add_flag("--no-speculation", flags->no_speculation,
                 "Check no guesses, not even from the text itself")
      ->excludes(draft);
  CLI::Option* check =
      command->add_flag("--check", flags->check,
                        "On cuda or ipu21, compare each new token's logits with those of cpu");
  command
      ->add_option("--min-cosine", flags->min_cosine,
                   "That the check needs (default: 0.999, and for fp8 0.99)")
      ->needs(check);
  command->add_flag("--no-gating", flags->no_gating,
                    "A worker that waits does not take its next task, nor fetch its weights");
  command
      ->add_option("--fill", flags->fill,
                   "Add a thread that dispatches, and say who fills a task's arguments")
      ->check(CLI::IsMember({"split", "dispatcher", "worker"}));
  command->add_option("--dump", flags->dump, "Print each step that is compiled")
      ->check(CLI::IsMember(dump_stages()));
  command
      ->add_option("--report", flags->report,
                   "Write a page that shows where the last step's time went")
      ->type_name("FILE.html");
  command->add_option("--trace", flags->trace, "Write the last step's trace for Perfetto")
      ->type_name("FILE.json");
  add_compiler_flags(command, flags->compiler);
  registry.add_threads(command);
  add_json(command, flags->json);
}

}  // namespace tw::cli
