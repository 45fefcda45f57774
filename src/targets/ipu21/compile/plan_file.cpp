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
constexpr std::array<std::string_view, 4> kKeys{"format", "version", "most_fragments", "operators"};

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

}  // namespace

std::string to_json(const Plan& plan) {
  nlohmann::ordered_json document{{"format", kFormat}, {"version", kPlanVersion}};
  if (plan.most_fragments) document["most_fragments"] = *plan.most_fragments;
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
    plan.most_fragments = integer_member(document, "most_fragments", 1, kMaxElements);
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
