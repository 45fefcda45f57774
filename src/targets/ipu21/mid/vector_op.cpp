#include "targets/ipu21/mid/vector_op.h"

#include <algorithm>

#include "targets/ipu21/mid/row_grids.h"
#include "targets/ipu21/mid/traffic.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {
namespace {

using Form = Operand::Form;

constexpr std::size_t kGridsOffered = 5;

}  // namespace

VectorOp::VectorOp(Planner& planner, const KernelCall& call, Shape shape)
    : planner_(planner), call_(call), shape_(std::move(shape)) {
  call_.operands[0].form = Form::kFull;
}

VectorOp& VectorOp::add(const Source& source, Form form) {
  Shape wanted = form == Form::kRow ? Shape{shape_.back()} : shape_;
  if (form == Form::kColumn) wanted.back() = 1;
  sources_[next_] = source.count() == element_count(wanted) ? source.reshaped(wanted)
                                                            : planner_.expand(source, wanted);
  call_.operands[next_++] = {.form = form, .wide = source.dtype != call_.dtype};
  return *this;
}

VectorOp& VectorOp::add(const Argument& argument) {
  if (const auto* number = std::get_if<float>(&argument)) {
    call_.operands[next_++] = {.form = Form::kScalar, .value = *number};
    return *this;
  }
  const auto& source = std::get<Source>(argument);
  if (call_.in_panels && shape_[0] > 1 && shape_[1] > 1 &&
      source.shape == Shape{shape_[0], 1, shape_[2]})
    by_image_[next_] = source;
  const Index3 own = as_rows(source.shape);
  const Index3 all = as_rows(shape_);
  return add(source, own == all                     ? Form::kFull
                     : own[kColumn] != all[kColumn] ? Form::kColumn
                     : own[kRow] == 1               ? Form::kRow
                                                    : Form::kFull);
}

std::vector<Layout> VectorOp::producers() const {
  const bool takes_any_order = call_.kernel == Kernel::kPointwise &&
                               std::ranges::none_of(call_.operands, [](const Operand& operand) {
                                 return operand.form == Form::kRow || operand.form == Form::kColumn;
                               });
  std::vector<Layout> found;
  for (int i = 1; i < next_; ++i) {
    const Layout* current =
        call_.operands[i].form == Form::kFull ? planner_.current_layout(*sources_[i]) : nullptr;
    if (!current || current->replicas != 1 || current->shape() != as_rows(shape_)) continue;
    Layout& layout = found.emplace_back(*current);
    const bool stays = takes_any_order && layout.order == Order::kOutput;
    layout.order = stays || call_.in_panels ? Order::kOutput : Order::kRows;
  }
  return found;
}

Cycles VectorOp::arrival_cycles(const ShardFormat& cell, const Layout* layout) const {
  Cycles cycles = 0;
  bool needs_phase = false;  // Constants can come with an earlier one.
  for (int i = 1; i < next_; ++i) {
    if (!sources_[i]) continue;
    const Form form = call_.operands[i].form;
    const Layout* current = planner_.current_layout(*sources_[i]);
    if (form != Form::kFull || by_image_[i]) {
      cycles += (form == Form::kColumn ? cell.extent[kRow] * kVectorAlignment
                                       : cell.padded_columns() * cell.element_bytes()) /
                kWordBytes;
      needs_phase |= !sources_[i]->is_constant();
    } else if (current && layout && current->cuts == layout->cuts &&
               current->owners == layout->owners) {
      if (current->order != layout->order)
        cycles += ceil_div(cell.padded_columns() * cell.element_bytes(), kPanelBytes) *
                  cycles_on(planner_.machine(), Family::kCopy,
                            cycles::strided_copy(cell.extent[kRow], kPanelBytes / 8));
    } else if (current || !sources_[i]->unplaced) {
      // An operand on few tiles takes as long to send as its shards are large.
      const DType dtype = sources_[i]->dtype;
      const std::int64_t bytes = std::max(ShardFormat{dtype, cell.order, cell.extent}.bytes(),
                                          current ? current->format(0, dtype).bytes() : 0);
      const bool by_panel_rows = current && current->order != Order::kRows && !call_.in_panels;
      cycles += gather_cycles(bytes, by_panel_rows ? bytes / kPanelBytes : cell.extent[kRow]);
      needs_phase = true;
    }
  }
  return cycles + (needs_phase ? empty_phase(planner_.machine()) : 0);
}

Layout VectorOp::choose_owners(const BlockCost& cost) const {
  const RowGrids grids(as_rows(shape_), planner_.target(),
                       call_.in_panels ? Order::kOutput : Order::kRows);
  const auto kept = producers();
  const auto estimate = [&](const ShardFormat& cell, std::int64_t across, const Layout* layout) {
    KernelCall call = call_;
    call.in_panels = cell.order == Order::kOutput;
    call.rows = static_cast<std::int32_t>(cell.extent[kRow]);
    call.columns = static_cast<std::int32_t>(cell.extent[kColumn]);
    const Machine& machine = planner_.machine();
    const bool has_row = std::ranges::count(call.operands, Form::kRow, &Operand::form) > 0;
    const Cycles least =
        has_row && call.kernel == Kernel::kPointwise ? row_by_row_cycles(machine, cell) : 0;
    return arrival_cycles(cell, layout) +
           std::max(least, cost ? cost(call, across, machine) : price(call, machine).cycles);
  };
  const auto kept_as = [&](RowGrid grid) -> const Layout* {
    for (const Layout& layout : kept) {
      if (layout.grid() == Index3{1, grid.down, grid.across} && layout == grids.layout(grid))
        return &layout;
    }
    return nullptr;
  };

  std::vector<Option> options;
  for (const RowGrid grid : grids.all()) {
    if (!kept_as(grid))
      options.push_back({grid, estimate(grids.cell(grid, call_.dtype), grid.across, nullptr)});
  }
  options = cheapest(options, kGridsOffered);
  for (int i = static_cast<int>(kept.size()) - 1; i >= 0; --i) {
    options.insert(options.begin(), {Producer{i}, estimate(kept[i].format(0, call_.dtype),
                                                           kept[i].grid()[kColumn], &kept[i])});
  }
  const Answer chosen =
      planner_.choose(Aspect::kOwners, cheapest(options), [&](const Answer& answer) {
        const auto grid = grids.possible(answer);
        return grid ? std::optional(
                          estimate(grids.cell(*grid, call_.dtype), grid->across, kept_as(*grid)))
                    : std::nullopt;
      });
  const auto* producer = std::get_if<Producer>(&chosen);
  return producer != nullptr ? kept[producer->operand] : grids.layout(std::get<RowGrid>(chosen));
}

std::optional<ValueId> VectorOp::place_by_image(const Source& source, const Layout& layout) const {
  const Cuts& cuts = layout.cuts[kRow];
  View::Rows rows{shape_.back()};
  for (std::size_t i = 1; i < cuts.size(); ++i) {
    if (cuts[i - 1] / shape_[1] != (cuts[i] - 1) / shape_[1]) return {};
    rows.add(cuts[i - 1] / shape_[1], 1);
  }
  Layout own = layout;
  own.order = Order::kRows;
  own.cuts[kRow] = even_cuts(rows.count(), rows.count());
  const Shape shape{rows.count(), rows.width};
  return planner_.place({shape, source.dtype, picked_rows(planner_.view(source), rows)}, own);
}

Compute VectorOp::prepare(const Layout& layout) const {
  Compute compute{call_};
  compute.call.in_panels = layout.order == Order::kOutput;
  for (int i = 1; i < next_; ++i) {
    Form& form = compute.call.operands[i].form;
    if (by_image_[i]) compute.values[i] = place_by_image(*by_image_[i], layout);
    if (compute.values[i]) form = Form::kRow;
    if (!sources_[i] || compute.values[i]) continue;
    if (form == Form::kFull) {
      compute.values[i] = planner_.place(*sources_[i], layout);
      continue;
    }
    Layout shared = collapsed(layout, form == Form::kRow ? kRow : kColumn);
    shared.order = Order::kRows;
    compute.values[i] = planner_.place(*sources_[i], shared);
  }
  return compute;
}

Source VectorOp::emit(const Layout& layout) const {
  Compute compute = prepare(layout);
  compute.values[0] =
      planner_.add_value(layout, call_.operands[0].wide ? DType::kF32 : call_.dtype);
  planner_.compute(compute);
  return planner_.stored(*compute.values[0], shape_);
}

}  // namespace tw::ipu::mid
