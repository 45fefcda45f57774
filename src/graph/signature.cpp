#include "graph/signature.h"

#include <fmt/format.h>

#include <set>

#include "support/error.h"

namespace tw::graph {
namespace {

constexpr const char* kFixedSize =
    "\n  note: that size was fixed when the model was exported or compiled";

std::string declared_type(const InputSpec& input) {
  if (!input.dimensions) return std::string(name_of(input.dtype));
  std::vector<std::string> extents;
  for (const auto& d : *input.dimensions)
    extents.push_back(d.symbol.empty() ? std::to_string(d.size) : d.symbol);
  return fmt::format("{}[{}]", name_of(input.dtype), fmt::join(extents, ","));
}

/// Adds the symbols' values to `known`. They must be those that the caller has `chosen`.
void bind_symbols(const InputSpec& input, const TensorType& given, const Dimensions& chosen,
                  Dimensions& known) {
  const auto mismatch = [&](const char* what, const char* help = "") {
    fail("input '{}' has the wrong {}: the model takes {}, but was given {}{}", input.name, what,
         declared_type(input), to_string(given), help);
  };
  if (given.dtype != input.dtype) mismatch("type");
  if (!input.dimensions) return;
  if (given.shape.size() != input.dimensions->size()) mismatch("shape");
  for (int axis = 0; axis < given.rank(); ++axis) {
    const auto& [size, symbol] = (*input.dimensions)[axis];
    if (symbol.empty()) {
      if (size != given.shape[axis]) mismatch("shape", kFixedSize);
      continue;
    }
    known.emplace(symbol, given.shape[axis]);
    if (chosen.contains(symbol) && chosen.at(symbol) != given.shape[axis]) {
      fail("input '{}' has shape {}, so dimension '{}' is {}, but --dim makes it {}", input.name,
           tw::to_string(given.shape), symbol, given.shape[axis], chosen.at(symbol));
    }
  }
}

void check_chosen(const std::vector<InputSpec>& inputs, const Dimensions& chosen) {
  if (chosen.empty()) return;
  std::set<std::string> symbols;
  for (const InputSpec& input : inputs) {
    if (!input.dimensions) continue;
    for (const auto& d : *input.dimensions) {
      if (!d.symbol.empty()) symbols.insert(d.symbol);
    }
  }
  for (const auto& [symbol, size] : chosen) {
    require(symbols.contains(symbol),
            "the model has no dimension '{}'; its symbolic ones are [{}]{}", symbol,
            fmt::join(symbols, ", "), symbols.empty() ? kFixedSize : "");
    require(size >= 0, "dimension '{}' is {}, but cannot be negative", symbol, size);
  }
}

}  // namespace

InputTypes resolve(const std::vector<InputSpec>& inputs, const Dimensions& dimensions,
                   const NamedTensors& given) {
  InputTypes types;
  Dimensions known = dimensions;
  for (const InputSpec& input : inputs) {
    if (given.contains(input.name))
      bind_symbols(input, types[input.name] = given.at(input.name).type(), dimensions, known);
  }
  check_chosen(inputs, dimensions);

  std::string missing;
  std::string flags;
  for (const InputSpec& input : inputs) {
    if (given.contains(input.name) || input.has_default) continue;
    require(input.dimensions.has_value(),
            "input '{0}' has no declared shape\n  help: give it one with --input {0}=FILE.npy",
            input.name);
    TensorType& type = types[input.name] = {input.dtype, {}};
    for (const auto& [size, symbol] : *input.dimensions) {
      if (!symbol.empty() && known.emplace(symbol, 0).second) {
        missing += fmt::format("dimension '{}' of input '{}' ({}) has no value\n  ", symbol,
                               input.name, declared_type(input));
        flags += fmt::format(" --dim {}=N", symbol);
      }
      type.shape.push_back(symbol.empty() ? size : known[symbol]);
    }
  }
  require(missing.empty(), "{}help: give input files, or{}", missing, flags);
  return types;
}

std::string note_unequal_sizes(const std::vector<InputSpec>& inputs, const InputTypes& types) {
  std::map<std::string, std::pair<std::string, std::int64_t>> first;  // An input, and its size.
  std::string notes;
  for (const InputSpec& input : inputs) {
    if (!input.dimensions || !types.contains(input.name)) continue;
    const Shape& shape = types.at(input.name).shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string& symbol = input.dimensions->at(axis).symbol;
      const auto& [source, size] = first.try_emplace(symbol, input.name, shape[axis]).first->second;
      if (symbol.empty() || size == shape[axis]) continue;
      notes += fmt::format(
          "\n  note: input '{}' has shape {}, so dimension '{}' is {}, but input '{}' makes it {}",
          input.name, tw::to_string(shape), symbol, shape[axis], source, size);
    }
  }
  return notes;
}

}  // namespace tw::graph
