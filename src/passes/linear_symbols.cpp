#include "passes/linear_symbols.h"

#include "passes/passes.h"

namespace tw::passes {

LinearSymbols::LinearSymbols(const graph::Graph& graph,
                             const std::function<graph::InputTypes(const Sizes&)>& types,
                             const Sizes& example)
    : example_(example),
      at_example_(symbols_at(graph, types(example))),
      at_one_more_{symbols_at(graph, types({example[0] + 1, example[1]})),
                   symbols_at(graph, types({example[0], example[1] + 1}))} {}

std::optional<Shape> LinearSymbols::at(const Sizes& sizes) const {
  if (!at_example_) return {};
  Shape symbols = *at_example_;
  for (const int which : {0, 1}) {
    const std::int64_t more = sizes[which] - example_[which];
    if (more == 0) continue;
    const std::optional<Shape>& next = at_one_more_[which];
    if (!next) return {};
    for (std::size_t i = 0; i < symbols.size(); ++i)
      symbols[i] += more * ((*next)[i] - (*at_example_)[i]);
  }
  return symbols;
}

}  // namespace tw::passes
