#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tw::onnx {

/// Each holds from opset `since` until the operator's next row. An operator that came between
/// opsets 8 and 11 is taken from 7.
///
/// An input is a class of types from kTypeClasses. Inputs of one word have one type, so a digit
/// sets one apart. `?` makes it optional, and `...` repeats it. A last word `...N` repeats the N
/// before it. The classes are those of the newest opset, since a type that came later means the
/// same in an earlier one.
///
/// An attribute is NAME:TYPE, with `!` if it is required. A leading `+` keeps those of the earlier
/// row.
struct SchemaRow {
  std::string_view operators;
  int since;
  std::string_view inputs;
  std::string_view attributes = {};
  std::int64_t most_outputs = 1;
};

const std::vector<SchemaRow>& schema_rows();

}  // namespace tw::onnx
