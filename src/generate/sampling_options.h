#pragma once

#include <tilewright/generator.h>

#include <string_view>
#include <variant>

namespace tw::generate {

/// A number that steers sampling. Flags, Python's keywords and validation all come from these rows.
struct SamplingOption {
  template <class T>
  using Field = std::optional<T> GenerateOptions::*;

  std::string_view name;
  std::variant<Field<double>, Field<std::int64_t>> field;
  std::string_view help;
  std::string_view rule;  // Follows "must be".
  bool (*is_valid)(double finite);
};

std::span<const SamplingOption> sampling_options();

}  // namespace tw::generate
