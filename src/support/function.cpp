#include "support/function.h"

namespace tw {

static_assert(
    [] {
      for (std::size_t row = 0; row < kFunctionTraits.size(); ++row) {
        if (index_of(kFunctionTraits[row].function) != row) return false;
      }
      return true;
    }(),
    "the traits must follow the order of the functions");

bool is_gelu(Function function) {
  return function == Function::kGeluErf || function == Function::kGeluTanh ||
         function == Function::kGeluQuick;
}

std::string_view name_of(Reduction reduction) {
  constexpr std::array<std::string_view, kReductionCount> kNames{"sum", "mean", "max"};
  return kNames.at(index_of(reduction));
}

}  // namespace tw
