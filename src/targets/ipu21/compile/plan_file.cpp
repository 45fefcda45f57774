#include "targets/ipu21/compile/plan_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "support/error.h"
#include "support/json.h"
#include "targets/ipu21/mid/answer_text.h"

namespace tw::ipu {
namespace {

constexpr std::string_view kFormat = "tilewright-plan";
constexpr std::array<std::string_view, 6> kKeys{"format", "version",    "most_fragments",
                                                "cuts",   "fold_norms", "operators"};

/// People write a count as a number, and yes as true.
std::string text_of(const Json& value, const std::string& aspect) {
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  if (value.is_number_integer()) return value.dump();
  require(value.is_string(), "'{}' must be text, not of type {}", aspect, value.type_name());
  return value;
}

void add_operator(const std::string& name, const Json& answers, Plan& plan) {
  require(answers.is_object(), "its choices must be an object, not of type {}",
          answers.type_name());
  for (const auto& entry : answers.items()) {
    const auto aspect = aspect_named(entry.key());
    if (!aspect)
      fail("there is no choice called '{}'; there are {}", entry.key(),
           fmt::join(kAspectNames, ", "));
    const std::string text = text_of(entry.value(), entry.key());
    const auto answer = mid::parse_answer(*aspect, text);
    if (!answer) {
      fail("the {} \"{}\" is not possible\n  help: remove that choice, or use one such as \"{}\"",
           entry.key(), text, fmt::join(mid::example_answers(*aspect), "\", \""));
    }
    plan.choices.emplace_back(mid::Question{name, *aspect}, *answer);
  }
}

std::vector<std::int64_t> parse_fragment_limits(const Json& value) {
  std::vector<std::int64_t> limits;
  for (const Json& limit : value.is_array() ? value : Json::array({value}))
    limits.push_back(
        integer_member({{"most_fragments", limit}}, "most_fragments", 1, kMaxElements));
  return limits;
}

std::vector<Cut> parse_cuts(const Json& list) {
  require(list.is_array(), "'cuts' must be a list, not of type {}", list.type_name());
  std::vector<Cut> cuts;
  for (const Json& entry : list) {
    const bool has_layer = entry.contains("layer");
    require(
        entry.contains("operator") && entry["operator"].is_string() &&
            entry.size() == (has_layer ? 2 : 1),
        R"(each of 'cuts' must be like {{"operator": "NAME"}}, with a "layer" if that is a Repeat)");
    cuts.push_back(
        {entry["operator"],
         has_layer ? static_cast<int>(integer_member(entry, "layer", 0, kMaxElements)) : 0});
  }
  return cuts;
}

}  // namespace

std::string chip_suffix(int chip, int chips) {
  return chips == 1 ? "" : fmt::format(" (chip {})", chip);
}

Plan Plan::for_chip(int chip, int chips) const {
  require(most_fragments.size() <= 1 || std::ssize(most_fragments) == chips,
          "the plan's most_fragments are for {} chips, and not {}", most_fragments.size(), chips);
  Plan own;
  if (!most_fragments.empty()) own.most_fragments = {most_fragments[chip % most_fragments.size()]};
  mid::Choices found;
  for (const auto& choice : choices) {
    const std::string& name = choice.first.op;
    const std::size_t start = chips == 1 ? std::string::npos : name.rfind(" (chip ");
    if (start == std::string::npos) {
      found.insert(choice);
    } else if (name.substr(start) == chip_suffix(chip, chips)) {
      found[{name.substr(0, start), choice.first.aspect}] = choice.second;
    }
  }
  own.choices.assign(found.begin(), found.end());
  return own;
}

std::string to_json(const Plan& plan) {
  nlohmann::ordered_json document{{"format", kFormat}, {"version", kPlanVersion}};
  if (plan.most_fragments.size() == 1) document["most_fragments"] = plan.most_fragments[0];
  if (plan.most_fragments.size() > 1) document["most_fragments"] = plan.most_fragments;
  for (const Cut& cut : plan.cuts)
    document["cuts"].push_back({{"operator", cut.op}, {"layer", cut.layer}});
  if (plan.folds_norms) document["fold_norms"] = *plan.folds_norms;
  auto& operators = document["operators"] = nlohmann::ordered_json::object();
  for (const auto& [question, answer] : plan.choices)
    operators[question.op][name_of(question.aspect)] = to_text(question.aspect, answer);
  return document.dump(2) + '\n';
}

Plan parse_plan(std::string_view text) {
  const Json document = parse_edited_document(text, "plan", kPlanVersion);
  for (const auto& entry : document.items())
    require(std::ranges::count(kKeys, entry.key()) > 0, "a plan has no key '{}'; it has {}",
            entry.key(), fmt::join(kKeys, ", "));
  Plan plan;
  if (document.contains("most_fragments"))
    plan.most_fragments = parse_fragment_limits(document["most_fragments"]);
  if (document.contains("cuts")) plan.cuts = parse_cuts(document["cuts"]);
  if (document.contains("fold_norms")) {
    const auto answer =
        mid::parse_answer(Aspect::kFuse, text_of(document["fold_norms"], "fold_norms"));
    require(answer.has_value(), "'fold_norms' must be true or false");
    plan.folds_norms = std::get<bool>(*answer);
  }
  const Json& operators = member(document, "operators");
  require(operators.is_object(), "'operators' must be an object, not of type {}",
          operators.type_name());
  for (const auto& entry : operators.items()) {
    in_context([&] { return fmt::format("operator '{}'", entry.key()); },
               [&] { add_operator(entry.key(), entry.value(), plan); });
  }
  return plan;
}

}  // namespace tw::ipu
