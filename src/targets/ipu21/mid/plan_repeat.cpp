// A Repeat's body is planned once, and updates the values that it carries in place.

#include <algorithm>

#include "targets/ipu21/mid/images.h"
#include "targets/ipu21/mid/row_grids.h"
#include "targets/ipu21/mid/scope.h"

namespace tw::ipu::mid {

ValueId Scope::private_copy(const Source& x, const char* role) {
  constexpr std::size_t kGridsOffered = 6;
  const Source& stored = x.channels_last ? *x.channels_last : x;
  const RowGrids grids(as_rows(stored.shape), planner_.target(),
                       x.channels_last ? Order::kOutput : Order::kRows);
  std::vector<Option> options = grids.best_for_bias(x.dtype, kGridsOffered);
  const RowGrid whole = grids.all()[0];
  if (std::ranges::count(options, Answer(whole), &Option::answer) == 0)
    options.push_back({whole, grids.bias_cycles(whole, x.dtype)});
  // The layer before a run of convolutions is most often like them.
  const Layout* current = x.channels_last ? planner_.current_layout(stored) : nullptr;
  if (current != nullptr && current->order == Order::kOutput)
    options.insert(options.begin(), {Producer(), options[0].estimate});
  const Answer chosen = planner_.choose(Aspect::kOwners, options, [&](const Answer& answer) {
    const auto grid = grids.possible(answer);
    return grid ? std::optional(grids.bias_cycles(*grid, x.dtype)) : std::nullopt;
  });
  const auto* grid = std::get_if<RowGrid>(&chosen);
  const ValueId value =
      planner_.add_value(grid != nullptr ? grids.layout(*grid) : Layout(*current), x.dtype, role);
  planner_.convert(stored, value);
  return value;
}

Source Scope::held_in(ValueId value, const Source& x) {
  const Source held = planner_.stored(value, x.shape);
  return x.channels_last ? as_images(planner_, held, x.shape) : held;
}

bool Scope::update_in_place(const Source& next, ValueId carried) {
  Program& program = planner_.program();
  auto* last = std::get_if<Compute>(&program.ops.back().work);
  const auto* value = next.view ? std::get_if<ValueId>(&next.view->step) : nullptr;
  if (!last || !value || last->values[0] != *value ||
      program.values[*value].layout != program.values[carried].layout)
    return false;
  // Other kernels write a row before they have read all of their operand.
  const bool is_row_by_row =
      last->call.in_panels || program.values[carried].layout.order == Order::kRows;
  const bool is_product =
      last->call.kernel == Kernel::kDots || last->call.kernel == Kernel::kSwappedGemm;
  if ((!is_row_by_row || is_product) && std::ranges::count(last->values, carried) > 0) return false;
  last->values[0] = carried;
  return true;
}

void Scope::plan_repeat(const Node& node, const graph::Repeat& repeat) {
  const Graph& body = *repeat.body;
  Scope inner(planner_, names_, body, &repeat);
  const auto start_carried = [&](int i) {
    planner_.start_operator(
        node.origin,
        i == 0 ? names_.at(&node) : fmt::format("{} (value {})", names_.at(&node), i + 1),
        repeat.count);
  };
  std::vector<ValueId> carried;
  std::vector<Source> results;
  for (int i = 0; i < std::ssize(body.inputs); ++i) {
    const GraphId first = node.inputs[repeat.operand(i, 0)];
    if (i < repeat.carried) {
      start_carried(i);
      const Source& initial = source(first, inner.dtype_of(body.outputs[i].value));
      carried.push_back(private_copy(initial, "carried"));
      inner.bind(body.inputs[i], results.emplace_back(held_in(carried.back(), initial)));
    } else if (i < repeat.carried + repeat.invariants) {
      inner.bind(body.inputs[i], source(first));
    } else {
      std::vector<Tensor> layers(repeat.count);
      for (int layer = 0; layer < repeat.count; ++layer)
        layers[layer] = graph_.values[node.inputs[repeat.operand(i, layer)]].constant.value();
      inner.bind(body.inputs[i], planner_.constant(graph_.values[first].name, layers,
                                                   inner.dtype_of(body.inputs[i])));
    }
  }
  planner_.flush();

  const auto first_op = static_cast<std::uint32_t>(planner_.program().ops.size());
  inner.plan_nodes();
  const auto result = [&](int i) {
    Source next = inner.source(body.outputs[i].value, inner.dtype_of(body.outputs[i].value));
    if (i >= repeat.carried) return next;
    // In the order in which the carried value is stored.
    if (results[i].channels_last) return channels_last(planner_, next, next.shape);
    next.channels_last = nullptr;
    return next;
  };
  const auto reads = [&](const Source& x, ValueId value) {
    return !x.view || std::ranges::count(values_read(*x.view), value) > 0;
  };
  if (body.outputs.size() == 1 && !reads(result(0), carried[0])) {
    start_carried(0);
    if (!update_in_place(result(0), carried[0])) planner_.convert(result(0), carried[0]);
  } else {
    // Any result may be a view of a carried value, so all are read before one is overwritten.
    std::vector<Source> copies;
    for (int i = 0; i < std::ssize(body.outputs); ++i) {
      start_carried(i);
      copies.push_back(held_in(private_copy(result(i), "layer result"), result(i)));
    }
    planner_.flush();
    for (int i = 0; i < repeat.carried; ++i) planner_.convert(copies[i], carried[i]);
    results.insert(results.end(), copies.begin() + repeat.carried, copies.end());
  }
  planner_.flush();
  planner_.program().loops.push_back(
      {first_op, static_cast<std::uint32_t>(planner_.program().ops.size()), repeat.count});
  for (std::size_t i = 0; i < results.size(); ++i) bind(node.outputs[i], results[i]);
}

}  // namespace tw::ipu::mid
