#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "destinations.h"
#include "driver/ipu21/compile_job.h"
#include "model_request.h"
#include "summary.h"
#include "support/error.h"
#include "targets/ipu21/compile/explain.h"
#include "targets/ipu21/mid/answer_text.h"

namespace tw::cli {
namespace {

using ipu::Cycles;
using ipu::Explanation;

std::string signed_text(Cycles difference) {
  return fmt::format("{}{}", difference > 0 ? "+" : "", with_commas(difference));
}

bool opposed(Cycles a, Cycles b) { return (a < 0 && b > 0) || (a > 0 && b < 0); }

Json or_null(const std::optional<Cycles>& cycles) { return cycles ? Json(*cycles) : Json(); }

std::size_t widest_name(const Explanation& plan) {
  std::size_t width = std::string_view("operator").size();
  for (const Explanation::Operator& op : plan.operators) width = std::max(width, op.name.size());
  return width;
}

/// The pairs of neighbouring levels that rank `rival` and `chosen` in opposite orders.
std::vector<std::string> disagreements(const Explanation::Answer& chosen,
                                       const Explanation::Answer& rival) {
  std::vector<std::string> levels;
  if (!rival.low) return levels;
  const Cycles low = *rival.low - chosen.low.value();
  if (opposed(rival.option.estimate - chosen.option.estimate, low))
    levels.emplace_back("mid and low");
  if (rival.scheduled && opposed(low, *rival.scheduled - chosen.scheduled.value()))
    levels.emplace_back("low and scheduled");
  return levels;
}

Json add_choice(const Explanation::Choice& choice, Report& report) {
  const Explanation::Answer& chosen = choice.answers[0];
  Json answers;
  for (const Explanation::Answer& answer : choice.answers) {
    const auto levels = disagreements(chosen, answer);
    answers.push_back({{"answer", to_text(choice.aspect, answer.option.answer)},
                       {"mid", answer.option.estimate},
                       {"low", or_null(answer.low)},
                       {"scheduled", or_null(answer.scheduled)},
                       {"fits", answer.fits},
                       {"disagree", levels}});
    const bool first = &answer == &chosen;
    const auto change = [&](const std::optional<Cycles>& own, const std::optional<Cycles>& base) {
      return first ? "chosen" : own ? signed_text(*own - base.value()) : "-";
    };
    std::string remarks = answer.fits ? "" : "  does not fit";
    for (const std::string& pair : levels) remarks += fmt::format("  ! {} disagree", pair);
    report.text += fmt::format(
        "  {:<10} {:<18} {:>10} {:>12} {:>12}{}\n", first ? name_of(choice.aspect) : "",
        to_text(choice.aspect, answer.option.answer), with_commas(answer.option.estimate),
        change(answer.low, chosen.low), change(answer.scheduled, chosen.scheduled), remarks);
  }
  return {{"choice", name_of(choice.aspect)}, {"answers", answers}};
}

void add_operators(const Explanation& plan, const std::string& only, Report& report) {
  report.text += fmt::format(
      "\nOperators and their choices, in modelled cycles. Mid is the planner's price for one layer "
      "of that\n"
      "choice. Low and scheduled are the change in a whole inference, or - where that was not "
      "priced.\n"
      "  {:<29} {:>10} {:>12} {:>12}\n",
      "", "mid", "low", "scheduled");
  Json& operators = report.json["operators"] = Json::array();
  for (const auto& [name, repeats, prices, choices] : plan.operators) {
    if (name.find(only) == std::string::npos) continue;
    report.text +=
        fmt::format("{}: {}{} scheduled, {} estimated\n", name,
                    repeats > 1 ? fmt::format("{} layers of ", repeats) : "",
                    with_commas(prices.scheduled / repeats), with_commas(prices.low / repeats));
    Json entry{{"name", name},
               {"repeats", repeats},
               {"low", prices.low},
               {"scheduled", prices.scheduled},
               {"choices", Json::array()}};
    for (const Explanation::Choice& choice : choices)
      entry["choices"].push_back(add_choice(choice, report));
    operators.push_back(entry);
  }
}

void add_kernels(const Explanation& plan, Report& report) {
  std::vector<std::pair<std::string, Cycles>> kernels(plan.kernels.begin(), plan.kernels.end());
  std::ranges::stable_sort(kernels, std::greater(), &std::pair<std::string, Cycles>::second);
  report.text += "\nThe critical path by kernel, in modelled cycles.\n";
  for (const auto& [name, cycles] : kernels)
    report.text += fmt::format("  {:<14} {:>12}\n", name, with_commas(cycles));
  report.json["kernels"] = plan.kernels;
}

Json phases_json(const Explanation& plan) {
  Json phases = Json::array();
  for (const Explanation::Phase& phase : plan.phases) {
    phases.push_back({{"phase", phase.number},
                      {"operator", phase.op},
                      {"repeats", phase.repeats},
                      {"payload_bytes", phase.payload_bytes},
                      {"fragments", phase.fragments},
                      {"estimate", phase.estimate},
                      {"horizon", phase.horizon}});
  }
  return phases;
}

void add_phases(const Explanation& plan, const std::string& only, Report& report) {
  constexpr const char* kRow = "{:>5} {:>6} {:>9} {:>9} {:>9} {:>9} {:>6}  {}\n";
  report.text += "\nPhases. Bytes and fragments are those of the busiest sender or receiver.\n";
  report.text += fmt::format(kRow, "phase", "layers", "bytes", "fragments", "estimate", "horizon",
                             "error", "operator");
  for (const Explanation::Phase& phase : plan.phases) {
    if (phase.op.find(only) == std::string::npos) continue;
    report.text += fmt::format(
        kRow, phase.number, phase.repeats, with_commas(phase.payload_bytes),
        with_commas(phase.fragments), with_commas(phase.estimate), with_commas(phase.horizon),
        fmt::format("{:+.0f}%", 100 * static_cast<double>(phase.estimate - phase.horizon) /
                                    static_cast<double>(phase.horizon)),
        phase.op);
  }
}

/// Each choice on which the two differ, as [this plan's, the other's]; null where it does not
/// arise.
Json differing_choices(const Explanation::Operator& own, const Explanation::Operator& other) {
  Json both = Json::object();
  for (const int side : {0, 1}) {
    for (const Explanation::Choice& choice : (side == 0 ? own : other).choices) {
      both.emplace(name_of(choice.aspect), Json::array({nullptr, nullptr})).first.value()[side] =
          to_text(choice.aspect, choice.answers[0].option.answer);
    }
  }
  Json different = Json::object();
  for (const auto& entry : both.items()) {
    if (entry.value()[0] != entry.value()[1]) different[entry.key()] = entry.value();
  }
  return different;
}

/// The plans may give an operator different numbers of phases, so those are paired in order.
void add_phases_side_by_side(const Explanation& plan, const Explanation& other,
                             const std::string& only, Report& report) {
  constexpr const char* kSide = "{:>5} {:>8} {:>9} {:>8} {:>9}";
  std::vector<std::string> names;
  std::map<std::string, std::array<std::vector<std::string>, 2>> cells;
  for (const int side : {0, 1}) {
    auto next = names.begin();  // Where an operator that only this plan has belongs.
    for (const Explanation::Phase& phase : (side == 0 ? plan : other).phases) {
      if (phase.op.find(only) == std::string::npos) continue;
      next = 1 + (cells.contains(phase.op) ? std::ranges::find(names, phase.op)
                                           : names.insert(next, phase.op));
      cells[phase.op][side].push_back(fmt::format(
          kSide, phase.number, with_commas(phase.payload_bytes), with_commas(phase.fragments),
          with_commas(phase.estimate), with_commas(phase.horizon)));
    }
  }
  const std::string heading =
      fmt::format(kSide, "phase", "payload", "fragments", "estimate", "scheduled");
  const auto row = [&](const std::string& own, const std::string& theirs, const std::string& name) {
    report.text +=
        fmt::format("{:<{}} | {:<{}} | {}\n", own, heading.size(), theirs, heading.size(), name);
  };
  report.text +=
      "\nPhases of both plans, in modelled cycles. Payload, in bytes, and fragments are those of "
      "the busiest\nsender or receiver.\n";
  row("this plan", "the other plan", "");
  row(heading, heading, "operator");
  for (const std::string& name : names) {
    auto& [own, theirs] = cells.at(name);
    own.resize(std::max(own.size(), theirs.size()));
    theirs.resize(own.size());
    for (std::size_t i = 0; i < own.size(); ++i) row(own[i], theirs[i], name);
  }
}

void add_comparison(const Explanation& plan, const Explanation& other, const std::string& path,
                    Report& report) {
  std::vector<std::pair<Explanation::Operator, Explanation::Operator>> pairs;
  std::map<std::string, std::size_t> position;
  for (const Explanation::Operator& op : plan.operators) {
    position[op.name] = pairs.size();
    pairs.push_back({op, {op.name}});
  }
  for (const Explanation::Operator& op : other.operators) {
    const auto [found, fresh] = position.try_emplace(op.name, pairs.size());
    (fresh ? pairs.emplace_back(Explanation::Operator{op.name, op.repeats}, op)
           : pairs[found->second])
        .second = op;
  }

  const std::size_t width = std::max(widest_name(plan), widest_name(other));
  const auto row = [&](std::string_view name, const std::string& layer, const std::string& total,
                       const std::string& low, bool disagree) {
    report.text += fmt::format("{:<{}} {:>12} {:>12} {:>12}{}\n", name, width, layer, total, low,
                               disagree ? "  ! low and scheduled disagree" : "");
  };
  report.text +=
      fmt::format("\nThis plan less '{}', which takes {} modelled cycles and is estimated at {}.\n",
                  path, with_commas(other.total.scheduled), with_commas(other.total.low));
  row("operator", "per layer", "in total", "estimated", false);
  Json operators = Json::array();
  for (const auto& [own, theirs] : pairs) {
    const Cycles scheduled = own.prices.scheduled - theirs.prices.scheduled;
    const Cycles low = own.prices.low - theirs.prices.low;
    const Json choices = differing_choices(own, theirs);
    if (scheduled == 0 && low == 0 && choices.empty()) continue;
    const int repeats = std::max(own.repeats, theirs.repeats);
    row(own.name, signed_text(scheduled / repeats), signed_text(scheduled), signed_text(low),
        opposed(scheduled, low));
    for (const auto& entry : choices.items())
      report.text += fmt::format("  {}: {} against {}\n", entry.key(), entry.value()[0].dump(),
                                 entry.value()[1].dump());
    operators.push_back({{"name", own.name},
                         {"repeats", repeats},
                         {"per_layer", scheduled / repeats},
                         {"scheduled", scheduled},
                         {"low", low},
                         {"choices", choices},
                         {"disagree", opposed(scheduled, low)}});
  }
  const Cycles scheduled = plan.total.scheduled - other.total.scheduled;
  const Cycles low = plan.total.low - other.total.low;
  row("total", "", signed_text(scheduled), signed_text(low), opposed(scheduled, low));
  report.json["against"] = {{"cycles", other.total.scheduled},
                            {"estimated_cycles", other.total.low},
                            {"scheduled", scheduled},
                            {"low", low},
                            {"disagree", opposed(scheduled, low)},
                            {"operators", operators},
                            {"phases", phases_json(other)}};
}

}  // namespace

void explain(const ModelFlags& model, const ExplainFlags& flags) {
  announce_results({model.save_plan});
  const int runners_up =
      flags.runners_up.value_or(flags.against.empty() ? ipu::ExplainOptions().runners_up : 0);
  require(runners_up >= 0, "--runners-up is {}, but cannot be negative", runners_up);
  ipu::ExplainOptions wanted{runners_up, flags.only};
  if (!flags.against.empty()) wanted.against = read_plan(flags.against);
  Progress progress;
  Report report;
  const Stopwatch watch;
  require(!driver::ModelFile{model.model}.is_package(),
          "'{}' is compiled already; explain needs the model", model.model);
  const ModelRequest request = read_request(model);
  NamedTensors given;
  driver::CompileJob job = [&] {
    if (request.model.is_checkpoint()) return decoder_job(request);
    const driver::ModelSource source(request.model);
    given = read_inputs(source.inputs(), request.files);
    return make_compile_job(source, request.options,
                            input_types(request.model, source.inputs(), request.dimensions, given),
                            given);
  }();
  job.options.progress = [&](std::string_view activity) { progress.update(activity); };
  ipu::Explained explained;
  try {
    explained = ipu::explain(job.model, job.options, wanted);
  } catch (const ipu::mid::DoesNotFit& error) {
    refuse_with_remedies(error, job, request.options);
  }
  require(std::ranges::any_of(
              explained.plan.operators,
              [&](const auto& op) { return op.name.find(flags.only) != std::string::npos; }) ||
              flags.only.empty(),
          "no operator has '{}' in its name", flags.only);
  report.json["compile_seconds"] = watch.seconds();
  driver::Compiled compiled{std::move(explained.compilation), job.options.samples.size()};
  finish_compiling(model, compiled, given.empty(), report);
  IpuProgram program(std::move(compiled.compilation.package));
  summarize(program, program.time(), report);
  add_kernels(explained.plan, report);
  add_operators(explained.plan, flags.only, report);
  report.json["phases"] = phases_json(explained.plan);
  if (explained.against) {
    add_phases_side_by_side(explained.plan, *explained.against, flags.only, report);
    add_comparison(explained.plan, *explained.against, flags.against, report);
  } else {
    add_phases(explained.plan, flags.only, report);
  }
  report.print(model.json);
}

}  // namespace tw::cli
