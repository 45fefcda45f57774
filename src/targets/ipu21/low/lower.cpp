#include <algorithm>
#include <utility>

#include "support/overloaded.h"
#include "targets/ipu21/low/code_size.h"
#include "targets/ipu21/low/low.h"
#include "targets/ipu21/low/lower_move.h"

namespace tw::ipu::low {
namespace {

using mid::ValueId;

class Lowering {
 public:
  Lowering(const mid::Program& plan, const IdVector<ValueId, bool>& zero_padded,
           const Options& options)
      : plan_(plan), options_(options), zero_padded_(zero_padded) {
    program_.target = plan.target;
    program_.shards = decltype(program_.shards)(plan.values.size());
  }

  Program run() && {
    for (const ValueId id : plan_.inputs) allocate(id, Buffer::Kind::kInput);
    for (const ValueId id : plan_.values.ids()) {
      if (plan_.values[id].weight) allocate(id, Buffer::Kind::kWeight);
    }
    for (const mid::Op& op : plan_.ops) {
      for (const ValueId id : values_written(op)) allocate(id, Buffer::Kind::kScratch);
    }
    for (const mid::Op& op : plan_.ops) {
      match(op.work, [&](const auto& work) { lower(work, op.origin); });
      program_.op_ends.push_back(program_.steps.size());
    }
    const auto steps_before = [&](std::uint32_t op) {
      return op == 0 ? 0 : program_.op_ends[op - 1];
    };
    for (const Loop& loop : plan_.loops)
      program_.loops.push_back({steps_before(loop.first), steps_before(loop.end), loop.count});
    program_.extra_code_bytes = extra_code_bytes(program_);
    return std::move(program_);
  }

  Program run_alone(const mid::Op& op) && {
    for (const ValueId id : values_read(op)) allocate(id, Buffer::Kind::kScratch);
    for (const ValueId id : values_written(op)) allocate(id, Buffer::Kind::kScratch);
    match(op.work, [&](const auto& work) { lower(work, op.origin); });
    return std::move(program_);
  }

 private:
  void allocate(ValueId id, Buffer::Kind kind) {
    std::vector<BufferId>& shards = program_.shards[id];
    if (!shards.empty()) return;
    const mid::Value& value = plan_.values[id];
    const int layers = value.weight ? static_cast<int>(value.weight->data.layers.size()) : 1;
    const auto add = [&](Tile tile, int cell, std::int64_t bytes) {
      if (bytes > plan_.target.machine.usable_bytes()) {
        throw mid::DoesNotFit(
            fmt::format("the model does not fit: tile {} needs {} bytes for its part of '{}' "
                        "alone, but has {}",
                        index_of(tile), bytes, value.name, plan_.target.machine.usable_bytes()));
      }
      shards.push_back(program_.buffers.add(
          {kind, tile, id, bytes, layers, cell, value.weight && value.weight->is_state}));
    };
    if (value.weight && !value.weight->homes.empty()) {
      for (const mid::Weight::Home& home : value.weight->homes) {
        if (home.share_offset == 0) {
          add(home.tile, home.cell, home.bytes);
          continue;
        }
        // One buffer for the whole share, so that it all moves by one step and one base can follow.
        const BufferId share = shards.back();
        program_.buffers[share].bytes += home.bytes;
        shards.push_back(share);
      }
      return;
    }
    for (int cell = 0; cell < value.layout.cells(); ++cell) {
      for (const Tile tile : value.layout.owners_of(cell))
        add(tile, cell, value.layout.format(cell, value.dtype).bytes());
    }
  }

  void lower(const mid::Move& move, const graph::Origin& origin) {
    MoveSteps steps =
        lower_move(move, {plan_, program_.shards, zero_padded_}, options_, program_.buffers);
    if (!steps.before.calls.empty()) program_.steps.push_back({std::move(steps.before), origin});
    if (!steps.exchange.transfers.empty())
      program_.steps.push_back({std::move(steps.exchange), origin});
    if (!steps.after.calls.empty()) program_.steps.push_back({std::move(steps.after), origin});
  }

  void lower(const mid::Compute& compute, const graph::Origin& origin) {
    std::vector<Call> on_tile(plan_.target.tiles);
    for (int i = 0; i < kMostOperands; ++i) {
      if (!compute.values[i]) continue;
      for (const BufferId id : program_.shards[*compute.values[i]])
        on_tile[index_of(program_.buffers[id].tile)].buffers[i] = id;
    }
    Compute step{{}, compute.scales};
    for (const BufferId result : program_.shards[*compute.values[0]]) {
      const Tile tile = program_.buffers[result].tile;
      Call entry{tile, {}, on_tile[index_of(tile)].buffers};
      std::array<int, kMostOperands> cells{};
      for (int i = 0; i < kMostOperands; ++i) cells[i] = program_.buffers[entry.buffers[i]].cell;
      entry.call = sized_call(plan_, compute, cells);
      if (has_own_share(entry.call)) point_at_share(compute.values[3].value(), entry);
      if (compute.first_column) {
        add_row_calls(compute, entry, step);
        continue;
      }
      // One launch for each matrix of the result.
      const std::int64_t matrices =
          plan_.values[*compute.values[0]].layout.extent(cells[0])[kMatrix];
      for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
        for (int i = 0; i < kMostOperands; ++i) {
          if (compute.values[i])
            entry.call.operands[i].address =
                program_.buffers[entry.buffers[i]].bytes / matrices * matrix;
        }
        step.calls.push_back(entry);
      }
    }
    program_.steps.push_back({std::move(step), origin});
  }

  void point_at_share(ValueId weight, Call& entry) const {
    // Each home has a buffer of its own, and those were added one after another.
    const std::size_t share = index_of(entry.buffers[3]) - index_of(program_.shards[weight][0]);
    const mid::Weight::Home& home = plan_.values[weight].weight.value().homes[share];
    entry.call.first = static_cast<std::int32_t>(home.offset);
    entry.call.operands[3].pitch = static_cast<std::int32_t>(home.bytes);
  }

  /// For a kernel that reads only some of its operand's columns.
  void add_row_calls(const mid::Compute& compute, Call entry, Compute& step) const {
    const int rows = std::exchange(entry.call.rows, 1);
    const auto value = [&](int i) -> const mid::Value& {
      return plan_.values[compute.values[i].value()];
    };
    const auto cell = [&](int i) { return program_.buffers[entry.buffers[i]].cell; };
    const auto format = [&](int i) { return value(i).layout.format(cell(i), value(i).dtype); };
    const std::int64_t skipped = compute.first_column.value() +
                                 value(0).layout.origin(cell(0))[kColumn] -
                                 value(1).layout.origin(cell(1))[kColumn];
    for (int row = 0; row < rows; ++row) {
      entry.call.operands[0].address = format(0).offset({0, row, 0});
      entry.call.operands[1].address = format(1).offset({0, row, skipped});
      step.calls.push_back(entry);
    }
  }

  const mid::Program& plan_;
  const Options& options_;
  const IdVector<ValueId, bool>& zero_padded_;
  Program program_;
};

}  // namespace

Program lower(const mid::Program& plan, const Options& options) {
  return Lowering(plan, find_zero_padded(plan), options).run();
}

IdVector<ValueId, bool> find_zero_padded(const mid::Program& plan) {
  IdVector<ValueId, bool> zero_padded(plan.values.size(), true);
  for (const mid::Op& op : plan.ops) {
    if (!std::holds_alternative<mid::Move>(op.work)) continue;
    // A Move leaves the padding of rows alone.
    for (const ValueId id : values_written(op))
      zero_padded[id] = zero_padded[id] && plan.values[id].layout.order != Order::kRows;
  }
  return zero_padded;
}

Program lower_alone(const mid::Program& plan, const mid::Op& op,
                    const IdVector<ValueId, bool>& zero_padded, const Options& options) {
  return Lowering(plan, zero_padded, options).run_alone(op);
}

}  // namespace tw::ipu::low
