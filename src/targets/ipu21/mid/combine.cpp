#include "targets/ipu21/mid/combine.h"

#include <algorithm>

#include "targets/ipu21/mid/traffic.h"
#include "targets/ipu21/target/cost.h"

namespace tw::ipu::mid {
namespace {

/// A saving of less than one part in this many is not worth trading listed costs for assumed ones.
constexpr Cycles kAssumedMargin = 20;

/// On one tile.
constexpr std::int64_t kSmallMoveBytes = 12 << 10;

bool overlap(const std::vector<ValueId>& a, const std::vector<ValueId>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

/// The last Move of `earlier`, if `op` can run with it.
Move* move_to_join(std::span<Op> earlier, const Op& op) {
  const auto reads = values_read(op);
  const auto writes = values_written(op);
  for (auto other = earlier.rbegin(); other != earlier.rend(); ++other) {
    const auto written = values_written(*other);
    if (overlap(written, reads) || overlap(written, writes) || overlap(values_read(*other), writes))
      break;
    if (auto* move = std::get_if<Move>(&other->work)) return move;
  }
  return nullptr;
}

bool wants_to_join(const Program& program, const Op& op, int repeats, Chooser& chooser) {
  std::int64_t bytes = 0;
  for (const ValueId id : values_written(op))
    bytes += program.values[id].layout.format(0, program.values[id].dtype).bytes();
  const Option yes{true, 0};
  const Option no{false, empty_phase(program.target.machine)};
  return std::get<bool>(bytes <= kSmallMoveBytes
                            ? chooser.choose({op.name, Aspect::kMerge}, repeats, {yes, no})
                            : chooser.choose({op.name, Aspect::kPrefetch}, repeats, {no, yes}));
}

Cycles pair_cycles(const Program& program, const Compute& first, const Compute& second,
                   Fusion fusion) {
  Cycles total = 0;
  for (const Compute* part : {&first, &second}) {
    KernelCall call = sized_call(program, *part, {});
    call.fusion = fusion;
    call.ends_fusion = part == &second;
    total += price(call, program.target.machine).cycles;
  }
  return total;
}

/// The fused kernel that two neighbours could be, given how often each value is read.
Fusion possible_fusion(const Compute& first, const Compute& second,
                       const IdVector<ValueId, int>& readers) {
  const auto operand =
      std::ranges::find(second.values.begin() + 1, second.values.end(), first.values[0]);
  if (first.call.fusion != Fusion::kNone || second.first_column || operand == second.values.end() ||
      second.call.operands[operand - second.values.begin()].form != Operand::Form::kFull) {
    return Fusion::kNone;
  }
  const Fusion fusion = fusion_of(first.call, second.call);
  // The listed kernels never store the value in the middle.
  return fusion == Fusion::kUnlisted || readers[*first.values[0]] == 1 ? fusion : Fusion::kNone;
}

/// The bytes of its largest cell, if a Move has to clear padding in it.
std::optional<std::int64_t> padded_bytes(const Value& value) {
  const Layout& layout = value.layout;
  const ShardFormat last = layout.format(layout.cells() - 1, value.dtype);
  if (layout.order == Order::kRows ||
      last.bytes() == element_count(last.extent) * last.element_bytes())
    return {};
  return std::max(layout.format(0, value.dtype).bytes(), last.bytes());
}

/// Zeroes what the loop fills just once in each iteration, and before it reads it.
std::vector<Op> zero_padded_values(Program& program, const Loop& loop, std::int64_t most_bytes) {
  IdVector<ValueId, int> writers(program.values.size());
  for (const ValueId id : program.inputs) ++writers[id];
  for (const Op& op : program.ops) {
    for (const ValueId id : values_written(op)) ++writers[id];
  }
  std::multimap<std::int64_t, std::pair<ValueId, const Op*>> by_size;
  for (const Op& op : std::span(program.ops).subspan(loop.first, loop.end - loop.first)) {
    const auto* move = std::get_if<Move>(&op.work);
    if (move == nullptr) continue;
    for (const Conversion& conversion : move->conversions) {
      const auto bytes = padded_bytes(program.values[conversion.to]);
      if (bytes && writers[conversion.to] == 1)
        by_size.emplace(*bytes, std::pair(conversion.to, &op));
    }
  }
  std::vector<Op> zeros;
  for (const auto& [bytes, filled] : by_size) {
    most_bytes -= bytes;
    if (most_bytes < 0) break;
    program.values[filled.first].keeps_padding = true;
    zeros.push_back({Compute{{.kernel = Kernel::kZero, .operands = {kFullOperand}}, {filled.first}},
                     filled.second->origin, "padding"});
  }
  return zeros;
}

}  // namespace

void merge_moves(Program& program, Chooser& chooser) {
  std::vector<Op> ops;
  std::vector<Loop> stretches = with_straight_stretches(program.loops, program.ops.size());
  for (Loop& stretch : stretches) {
    const auto first = static_cast<std::uint32_t>(ops.size());
    for (Op& op : std::span(program.ops).subspan(stretch.first, stretch.end - stretch.first)) {
      const auto* move = std::get_if<Move>(&op.work);
      Move* earlier = move ? move_to_join(std::span(ops).subspan(first), op) : nullptr;
      if (earlier && wants_to_join(program, op, stretch.count, chooser)) {
        std::ranges::copy(move->conversions, std::back_inserter(earlier->conversions));
        std::ranges::copy(move->fetches, std::back_inserter(earlier->fetches));
      } else {
        ops.push_back(std::move(op));
      }
    }
    stretch = {first, static_cast<std::uint32_t>(ops.size()), stretch.count};
  }
  for (std::size_t i = 0; i < program.loops.size(); ++i) program.loops[i] = stretches[2 * i + 1];
  program.ops = std::move(ops);
}

void hoist_padding(Program& program, std::int64_t most_bytes) {
  std::uint32_t added = 0;
  for (Loop& loop : program.loops) {
    loop = {loop.first + added, loop.end + added, loop.count};
    if (loop.count < 2) continue;
    const std::vector<Op> zeros = zero_padded_values(program, loop, most_bytes);
    program.ops.insert(program.ops.begin() + loop.first, zeros.begin(), zeros.end());
    const auto count = static_cast<std::uint32_t>(zeros.size());
    loop = {loop.first + count, loop.end + count, loop.count};
    added += count;
  }
}

void fuse_kernels(Program& program, Chooser& chooser) {
  IdVector<ValueId, int> readers(program.values.size());
  for (const ValueId id : program.alive_at_end()) ++readers[id];
  for (const Op& op : program.ops) {
    for (const ValueId id : values_read(op)) ++readers[id];
  }
  for (const Loop& stretch : with_straight_stretches(program.loops, program.ops.size())) {
    for (std::uint32_t i = stretch.first; i + 1 < stretch.end; ++i) {
      auto* first = std::get_if<Compute>(&program.ops[i].work);
      auto* second = std::get_if<Compute>(&program.ops[i + 1].work);
      const Fusion fusion =
          first && second ? possible_fusion(*first, *second, readers) : Fusion::kNone;
      if (fusion == Fusion::kNone) continue;
      const Option no{false, pair_cycles(program, *first, *second, Fusion::kNone)};
      const Option yes{true, pair_cycles(program, *first, *second, fusion)};
      const bool offered =
          fusion != Fusion::kUnlisted || kAssumedMargin * cycles::kLaunch >= no.estimate;
      const Answer chosen =
          chooser.choose({program.ops[i + 1].name,
                          second->call.kernel == Kernel::kCast ? Aspect::kFuseCast : Aspect::kFuse},
                         stretch.count, offered ? cheapest({no, yes}) : std::vector{no},
                         [&](const Answer&) { return yes.estimate; });
      if (chosen == no.answer) continue;
      first->call.fusion = second->call.fusion = fusion;
      second->call.ends_fusion = true;
    }
  }
}

}  // namespace tw::ipu::mid
