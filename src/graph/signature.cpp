#include "graph/signature.h"

#include <fmt/format.h>

#include <set>

#include "support/error.h"

namespace tw::graph {
namespace {

constexpr const char* kFixedSize =
    "\n  note: that size was fixed when the model was exported or compiled";

std::string declared_type(const InputSpec& input) {
  std::vector<std::string> extents;
  extents.reserve(input.dimensions.size());
  for (const auto& d : input.dimensions) {
    extents.push_back(d.symbol.empty() ? std::to_string(d.size) : d.symbol);
  }
  return fmt::format("{}[{}]", name_of(input.dtype), fmt::join(extents, ","));
}

/// `sources` says which input gave each symbol its value; the others came from the caller.
void bind(const InputSpec& input, const TensorType& given, Dimensions& dimensions,
          std::map<std::string, std::string>& sources) {
  const auto mismatch = [&](const char* what, const char* help = "") {
    fail("input '{}' has the wrong {}: the model takes {}, but was given {}{}", input.name, what,
         declared_type(input), to_string(given), help);
  };
  if (given.dtype != input.dtype) mismatch("type");
  if (given.shape.size() != input.dimensions.size()) mismatch("shape");
  for (int axis = 0; axis < given.rank(); ++axis) {
    const auto& [size, symbol] = input.dimensions[axis];
    if (symbol.empty()) {
      if (size != given.shape[axis]) mismatch("shape", kFixedSize);
      continue;
    }
    const auto [entry, fresh] = dimensions.emplace(symbol, given.shape[axis]);
    if (fresh) sources[symbol] = fmt::format("input '{}'", input.name);
    require(entry->second == given.shape[axis],
            "input '{}' has shape {}, so dimension '{}' is {}, but {} makes it {}", input.name,
            tw::to_string(given.shape), symbol, given.shape[axis],
            sources.contains(symbol) ? sources[symbol] : "--dim", entry->second);
  }
}

}  // namespace

std::vector<TensorType> resolve(const std::vector<InputSpec>& inputs, Dimensions dimensions,
                                const NamedTensors& given) {
  std::set<std::string> symbols;
  std::map<std::string, std::string> sources;
  for (const InputSpec& input : inputs) {
    for (const auto& d : input.dimensions) {
      if (!d.symbol.empty()) symbols.insert(d.symbol);
    }
    if (given.contains(input.name)) bind(input, given.at(input.name).type(), dimensions, sources);
  }
  for (const auto& [symbol, size] : dimensions) {
    require(symbols.contains(symbol),
            "the model has no dimension '{}'; its symbolic ones are [{}]{}", symbol,
            fmt::join(symbols, ", "), symbols.empty() ? kFixedSize : "");
    require(size > 0, "dimension '{}' is {}, but must be positive", symbol, size);
  }

  std::vector<TensorType> types;
  std::string missing;
  std::string flags;
  for (const InputSpec& input : inputs) {
    TensorType& type = types.emplace_back(TensorType{input.dtype, {}});
    for (const auto& [size, symbol] : input.dimensions) {
      if (!symbol.empty() && dimensions.emplace(symbol, 0).second) {
        missing += fmt::format("dimension '{}' of input '{}' ({}) has no value\n  ", symbol,
                               input.name, declared_type(input));
        flags += fmt::format(" --dim {}=N", symbol);
      }
      type.shape.push_back(symbol.empty() ? size : dimensions[symbol]);
    }
  }
  require(missing.empty(), "{}help: give input files, or{}", missing, flags);
  return types;
}

}  // namespace tw::graph
