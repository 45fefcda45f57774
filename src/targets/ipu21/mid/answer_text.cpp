#include "targets/ipu21/mid/answer_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "support/overloaded.h"

namespace tw::ipu::mid {
namespace {

using Cast = Route::Cast;

/// The numbers of "group 4x90", or whatever stands there. At least four, of which the rest are 1.
std::array<std::int64_t, 4> numbers_in(std::string_view text) {
  constexpr std::int64_t kLargest = 1'000'000;
  std::array<std::int64_t, 4> numbers{1, 1, 1, 1};
  const char* end = text.data() + text.size();
  const char* at = text.data() + (text.rfind(' ') + 1);
  for (std::int64_t& number : numbers) {
    at = std::from_chars(at, end, number).ptr;
    number = std::clamp<std::int64_t>(number, 1, kLargest);
    if (at == end || ++at == end) break;
  }
  return numbers;
}

/// Every form of answer to `aspect`, with these numbers in it.
std::vector<Answer> forms_of(Aspect aspect, const std::array<std::int64_t, 4>& numbers) {
  const auto [a, b, c, d] = numbers;
  switch (aspect) {
    case Aspect::kPrecision: return {DType::kF8, DType::kF16};
    case Aspect::kMethod: return {Method::kPanels, Method::kDots, Method::kSwapped};
    case Aspect::kPasses: return {RowGrid{a, b}};
    case Aspect::kGrid: return {GemmGrid{1, a, b, c}, GemmGrid{a, b, c, d}};
    case Aspect::kPairs: return {Pairing::kLeft, Pairing::kRight};
    case Aspect::kLeft:
    case Aspect::kRight:
      return {Route{false},
              Route{true},
              Route{false, Cast::kAtProducer},
              Route{true, Cast::kAtProducer},
              Route{false, Cast::kPartAtProducer},
              Route{true, Cast::kPartAtProducer},
              Route{true, Cast::kOnRelay},
              Route{false, Cast::kAfterReplication},
              Route{true, Cast::kAfterReplication}};
    case Aspect::kReduction: return {InGroup(), InGroup{SumSplit{a, b}}, RowGrid{a, b}};
    case Aspect::kPartials: return {All(), Count{a}};
    case Aspect::kAddends: return {Count{0}, Count{a}};
    case Aspect::kBlocks: return {Count{a}};
    case Aspect::kOwners: return {Producer{0}, Producer{1}, Producer{2}, RowGrid{a, b}};
    default: return {true, false};
  }
}

std::string route_text(Route route) {
  std::string path = route.relay ? "relay" : "direct";
  switch (route.cast) {
    case Cast::kAtProducer: return "cast then " + path;
    case Cast::kPartAtProducer: return "cast part then " + path;
    case Cast::kOnRelay: return "cast on relay";
    case Cast::kAfterReplication: return path + " then cast";
    default: return path;
  }
}

}  // namespace

std::string to_text(Aspect aspect, const Answer& answer) {
  using Text = std::string;
  return match(
      answer,
      [&](bool yes) -> Text {
        if (aspect == Aspect::kBias) return yes ? "fused" : "separate";
        return yes ? "yes" : "no";
      },
      [](DType dtype) -> Text { return dtype == DType::kF8 ? "fp8" : "f16"; },
      [](Count count) { return std::to_string(count.value); }, [](All) -> Text { return "all"; },
      [&](RowGrid grid) {
        return fmt::format("{}{}x{}", aspect == Aspect::kReduction ? "rows " : "", grid.down,
                           grid.across);
      },
      [](const GemmGrid& grid) {
        return fmt::format("{}{}x{}x{}", grid.batch > 1 ? fmt::format("{}x", grid.batch) : "",
                           grid.rows, grid.columns, grid.inner);
      },
      [](Method method) -> Text {
        return std::array{"panels", "dots", "swapped"}.at(static_cast<std::size_t>(method));
      },
      [](Pairing pairing) -> Text { return pairing == Pairing::kLeft ? "left" : "right"; },
      [](Route route) { return route_text(route); },
      [](const InGroup& group) -> Text {
        return group.split ? fmt::format("group {}x{}", group.split->rows, group.split->columns)
                           : "group";
      },
      [](Producer producer) -> Text {
        return std::array{"producer", "second producer", "third producer"}.at(producer.operand);
      });
}

// Reading is writing in reverse, so the two cannot disagree.
std::optional<Answer> parse_answer(Aspect aspect, std::string_view text) {
  // A batch that is not split may be spelled out.
  if (aspect == Aspect::kGrid && text.starts_with("1x") && std::ranges::count(text, 'x') == 3)
    text.remove_prefix(2);
  for (const Answer& form : forms_of(aspect, numbers_in(text))) {
    if (to_text(aspect, form) == text) return form;
  }
  return {};
}

std::vector<std::string> example_answers(Aspect aspect) {
  std::vector<std::string> texts;
  for (const Answer& form : forms_of(aspect, {2, 4, 2, 1})) texts.push_back(to_text(aspect, form));
  return texts;
}

}  // namespace tw::ipu::mid
