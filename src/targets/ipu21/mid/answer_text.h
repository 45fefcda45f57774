#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "targets/ipu21/mid/answers.h"

/// How plan files, `explain` and the report spell choices.
namespace tw::ipu::mid {

std::string to_text(Aspect aspect, const Answer& answer);
/// Nothing if no operator could have that answer.
std::optional<Answer> parse_answer(Aspect aspect, std::string_view text);
/// One answer of each form.
std::vector<std::string> example_answers(Aspect aspect);

}  // namespace tw::ipu::mid
