#include "support/function.h"

#include <array>

#include "support/ids.h"

namespace tw {
namespace {

struct Traits {
  std::string_view name;
  int arity;
  bool yields_bool = false;
};

constexpr std::array<Traits, kFunctionCount> kTraits{{
    {"add", 2},         {"sub", 2},          {"mul", 2},
    {"div", 2},         {"pow", 2},          {"max", 2},
    {"min", 2},         {"mod", 2},          {"fmod", 2},
    {"and", 2, true},   {"or", 2, true},     {"xor", 2, true},
    {"equal", 2, true}, {"less", 2, true},   {"less_or_equal", 2, true},
    {"not", 1, true},   {"is_nan", 1, true}, {"neg", 1},
    {"abs", 1},         {"floor", 1},        {"sqrt", 1},
    {"exp", 1},         {"log", 1},          {"erf", 1},
    {"tanh", 1},        {"sigmoid", 1},      {"gelu_erf", 1},
    {"gelu_tanh", 1},   {"gelu_quick", 1},   {"where", 3},
}};

}  // namespace

std::string_view name_of(Function function) { return kTraits.at(index_of(function)).name; }
int arity(Function function) { return kTraits.at(index_of(function)).arity; }
bool yields_bool(Function function) { return kTraits.at(index_of(function)).yields_bool; }

bool is_gelu(Function function) {
  return function == Function::kGeluErf || function == Function::kGeluTanh ||
         function == Function::kGeluQuick;
}

std::string_view name_of(Reduction reduction) {
  constexpr std::array<std::string_view, kReductionCount> kNames{"sum", "mean", "max"};
  return kNames.at(index_of(reduction));
}

}  // namespace tw
