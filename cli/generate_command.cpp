#include <fmt/format.h>

#include <charconv>
#include <iostream>
#include <sstream>

#include "commands.h"
#include "console.h"
#include "destinations.h"
#include "generate/clients.h"
#include "model_request.h"
#include "report/cpu_page.h"
#include "summary.h"
#include "support/error.h"

namespace tw::cli {
namespace {

template <class Number>
bool try_to_parse(std::string_view word, Number& number) {
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return error == std::errc() && end == word.data() + word.size();
}

std::map<std::int64_t, double> parse_biases(const std::vector<std::string>& texts) {
  std::map<std::int64_t, double> biases;
  for (const std::string_view text : texts) {
    const std::size_t sign = text.find('=');
    std::int64_t token = 0;
    require(sign != text.npos && try_to_parse(text.substr(0, sign), token) &&
                try_to_parse(text.substr(sign + (text.substr(sign).starts_with("=+") ? 2 : 1)),
                             biases[token]),
            "--logit-bias has '{}', which is not TOKEN=BIAS", text);
  }
  return biases;
}

/// Numbers between commas or spaces, perhaps in brackets as Python prints them.
Tokens parse_tokens(const std::string& text) {
  std::string spaced = text;
  std::ranges::replace_if(
      spaced, [](char c) { return c == ',' || c == '[' || c == ']'; }, ' ');
  std::istringstream words(spaced);
  Tokens tokens;
  for (std::string word; words >> word;) {
    require(try_to_parse(word, tokens.emplace_back()),
            "--tokens has '{}', which is not a token's number", word);
  }
  return tokens;
}

generate::LanguageModel load_language_model(const GenerateFlags& flags, Progress& progress) {
  using enum WeightPrecision;
  static const std::map<std::string, std::optional<WeightPrecision>> precisions{
      {"", {}},        {"f32", kF32},   {"f16", kF16},  {"fp8", kFp8},
      {"bf16", kBF16}, {"int8", kInt8}, {"int4", kInt4}};
  static const std::map<std::string, std::optional<FillPolicy>> fills{
      {"", {}},
      {"split", FillPolicy::kSplit},
      {"dispatcher", FillPolicy::kDispatcher},
      {"worker", FillPolicy::kWorker}};
  driver::Options extras;
  extras.dump_stage = flags.dump;
  extras.dump = flags.json ? &std::cerr : &std::cout;
  extras.verifies = !flags.dump.empty();
  extras.cpu.gating = !flags.no_gating;
  extras.cpu.fill = fills.at(flags.fill);
  extras.from_flags = true;
  extras.progress = [&progress](std::string_view activity) { progress.update(activity); };
  read_compiler_flags(flags.compiler, extras);
  return {flags.model,
          {.target = driver::target_named(flags.target),
           .threads = flags.threads.value_or(0),
           .precision = precisions.at(flags.precision),
           .cache_tokens = flags.cache_tokens,
           .profile = !flags.report.empty() || !flags.trace.empty(),
           .speculation = !flags.no_speculation,
           .draft = flags.draft,
           .cache_bits = flags.cache_bits},
          extras};
}

void describe_logprobs(const char* label, const char* key,
                       const std::vector<std::vector<TokenLogprobs>>& all, Report& report) {
  for (const std::vector<TokenLogprobs>& tokens : all) {
    Json& list = report.json[key].emplace_back(Json::array());
    std::vector<double> own;
    for (const auto& [logprob, top] : tokens) {
      list.push_back({{"logprob", logprob}, {"top", top}});
      own.push_back(logprob);
    }
    report.line(label, fmt::format("{:.4g}", fmt::join(own, ",")));
  }
}

void describe_requests(const Generation& result, Report& report) {
  report.json["reused_tokens"] = result.reused_tokens;
  for (const Usage& usage : result.usage) {
    report.json["requests"].push_back(report::to_json(usage));
    std::string text = fmt::format(
        "{:.3g} s waiting, {:.3g} s in the prompt ({} tokens cached), {:.3g} s decoding ({} of {} "
        "drafted tokens accepted)",
        usage.waiting_seconds, usage.prompt_seconds, usage.reused_tokens, usage.decoding_seconds,
        usage.accepted_tokens, usage.drafted_tokens);
    if (usage.recomputed_tokens > 0)
      text += fmt::format(", {} tokens computed again", usage.recomputed_tokens);
    report.line("request", text);
  }
}

void describe_speed(generate::LanguageModel& model, const Generation& result, Report& report) {
  report.line("prefill", fmt::format("{:.3g} s", result.prefill_seconds));
  report.json["prefill_seconds"] = result.prefill_seconds;
  report.json["seconds_per_step"] = report.json["seconds_per_pass"] = nullptr;
  if (!result.seconds_per_step || !result.seconds_per_pass) return;
  const double seconds = *result.seconds_per_pass;
  report.json["seconds_per_step"] = *result.seconds_per_step;
  report.json["seconds_per_pass"] = seconds;
  report.line("step",
              fmt::format("{:.3g} ms for each token, and {:.3g} ms for each pass over the weights",
                          *result.seconds_per_step * 1e3, seconds * 1e3));
  const auto [weights, cache] = model.traffic();
  if (weights == 0) return;
  const double bandwidth = model.measure_bandwidth();
  const double share = static_cast<double>(weights + cache) / seconds / bandwidth;
  report.json.update({{"weight_bytes", weights},
                      {"cache_bytes", cache},
                      {"bytes_per_second", bandwidth},
                      {"bandwidth_share", share}});
  report.line("reads", fmt::format("{:.1f} MB of weights and {:.1f} MB of cache, at {:.0f}% of the "
                                   "{:.1f} GB/s measured here",
                                   static_cast<double>(weights) / 1e6,
                                   static_cast<double>(cache) / 1e6, 100 * share, bandwidth / 1e9));
}

void describe_host(generate::LanguageModel& model, const Generation& result, Report& report) {
  report.line("target", fmt::format("{}, loaded in {:.2f} s",
                                    describe_host_target(model.gpu(), model.threads(), report),
                                    report.json["load_seconds"].get<double>()));
  report.json["cache"] = model.why_copied().empty() ? "paged" : "copied";
  if (!model.why_copied().empty())
    report.line("cache", "copied at each step, since " + model.why_copied());
  describe_requests(result, report);
  describe_speed(model, result, report);
}

void describe_chip(const GenerateFlags& flags, generate::ChipSteps& chip, const Generation& result,
                   Report& report) {
  report.json.update(
      {{"cache", "sram"},
       {"prefill_seconds", result.prefill_seconds},
       {"seconds_per_step", result.seconds_per_step ? Json(*result.seconds_per_step) : Json()}});
  describe_requests(result, report);
  driver::IpuDecoder& decoder = chip.decoder();
  if (decoder.cache().sequences == 0) return;  // No token was asked for.
  finish_compiling(flags.compiler, decoder.compiled(), false, report);
  summarize(decoder.program(), decoder.step_timing(), report);
  const ipu::Cycles prefill_cycles = chip.prefill_cycles();
  const std::int64_t host_bytes = decoder.step_host_bytes();
  const ipu::Cycles step_cycles = decoder.step_timing().total;
  const double clock = decoder.program().package().target().machine.clock_hz;
  report.line("step", fmt::format("{} modelled cycles, and {} bytes to and from the host",
                                  with_commas(step_cycles), with_commas(host_bytes)));
  report.line("prefill", fmt::format("{} modelled cycles, or {:.3f} ms, up to the first tokens",
                                     with_commas(prefill_cycles),
                                     static_cast<double>(prefill_cycles) / clock * 1e3));
  report.json.update({{"cycles_per_step", step_cycles},
                      {"prefill_cycles", prefill_cycles},
                      {"host_bytes_per_step", host_bytes}});
}

}  // namespace

void generate_tokens(const GenerateFlags& flags) {
  require(!flags.check || flags.target != "cpu",
          "--check compares with cpu, so it needs --target cuda or ipu21");
  require_cosine(flags.min_cosine);
  announce_results({flags.report, flags.trace, flags.compiler.save_plan});
  std::vector<Tokens> prompts(flags.prompts.size());
  std::ranges::transform(flags.prompts, prompts.begin(), parse_tokens);
  GenerateOptions options = flags.options;
  options.logit_bias = parse_biases(flags.biases);
  const Stopwatch watch;
  Progress progress;
  generate::LanguageModel model = load_language_model(flags, progress);
  Report report;
  report.json = {
      {"target", flags.target}, {"threads", model.threads()}, {"load_seconds", watch.seconds()}};

  std::int64_t count = 0;
  // About eight samples of the bandwidth fall between the steps.
  const std::int64_t steps_per_sample = std::max<std::int64_t>(2, options.max_new_tokens / 8);
  options.on_token = [&](std::size_t /*prompt*/, std::int64_t /*token*/) {
    progress.update(fmt::format("{} new tokens", ++count));
    if (count % std::ssize(prompts) == 0 && count / std::ssize(prompts) % steps_per_sample == 0)
      model.sample_bandwidth();
  };
  const Generation result =
      generate::generate([&](const auto& work) { work(model); }, prompts, options, {});
  for (const Tokens& tokens : result.tokens)
    report.line("tokens", fmt::format("{}", fmt::join(tokens, ",")));
  report.json["tokens"] = result.tokens;
  if (options.prompt_logprobs)
    describe_logprobs("prompt", "prompt_logprobs", result.prompt_logprobs, report);
  if (options.logprobs) describe_logprobs("logprobs", "logprobs", result.logprobs, report);
  if (model.chip() != nullptr) {
    describe_chip(flags, *model.chip(), result, report);
  } else {
    describe_host(model, result, report);
  }
  if (!flags.report.empty()) {
    model.write_report(flags.report);
    report.line("report", flags.report);
  }
  if (!flags.trace.empty()) {
    model.write_trace(flags.trace);
    report.line("trace", flags.trace);
  }
  if (model.chip() == nullptr && (!flags.report.empty() || !flags.trace.empty()))
    describe_scaling(model.scaling(!flags.report.empty()), report);
  driver::CheckResult checked;
  if (flags.check) {
    progress.update("checking against the cpu target");
    checked = model.check(prompts, result.tokens, flags.min_cosine);
    report_check(checked, report);
  }
  report.print(flags.json);
  require(!checked.failure, "the check failed: {}", checked.failure.value_or(""));
}

}  // namespace tw::cli
