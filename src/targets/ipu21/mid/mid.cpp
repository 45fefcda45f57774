#include "targets/ipu21/mid/mid.h"

#include <fmt/format.h>
#include <fmt/ostream.h>

#include <algorithm>
#include <functional>

#include "support/overloaded.h"

namespace tw::ipu::mid {
namespace {

std::vector<ValueId> operands(const Compute& compute, bool written) {
  std::vector<ValueId> values;
  for (int i = 0; i < kMostOperands; ++i) {
    if (compute.values[i] && is_written(compute.call, i) == written)
      values.push_back(*compute.values[i]);
  }
  return values;
}

std::vector<Tile> sorted_owners(const Layout& layout) {
  std::vector<Tile> tiles = layout.owners;
  std::ranges::sort(tiles);
  return tiles;
}

void verify_value(const Value& value, std::size_t id, int tiles) {
  const Layout& layout = value.layout;
  for (const Cuts& cuts : layout.cuts) {
    invariant(cuts.size() >= 2 && cuts[0] == 0 &&
                  std::ranges::adjacent_find(cuts, std::greater_equal()) == cuts.end(),
              "v{} has cuts that do not increase from 0", id);
  }
  const auto owners = sorted_owners(layout);
  invariant(std::ssize(owners) == std::int64_t{layout.cells()} * layout.replicas &&
                std::ranges::adjacent_find(owners) == owners.end() &&
                static_cast<int>(owners.back()) < tiles,
            "v{} needs {} different owners among the tiles in use", id,
            layout.cells() * layout.replicas);
  if (!value.weight) return;
  if (value.weight->homes.empty()) return;
  std::vector<std::int64_t> covered(layout.cells());
  for (const Weight::Home& home : value.weight->homes) {
    invariant(home.offset == covered.at(home.cell), "the homes of v{} overlap or leave a gap", id);
    covered[home.cell] += home.bytes;
  }
  for (int cell = 0; cell < layout.cells(); ++cell) {
    invariant(covered[cell] == layout.format(cell, value.dtype).bytes(), "part of v{} has no home",
              id);
  }
}

void verify_work(const Program& program, const Compute& compute, const std::string& where) {
  const auto tiles = sorted_owners(program.values[compute.values[0].value()].layout);
  for (int i = 0; i < kMostOperands; ++i) {
    invariant(compute.values[i].has_value() == compute.call.operands[i].in_memory(),
              "{}: operand {} has no value", where, i);
    if (!compute.values[i]) continue;
    const Value& value = program.values[*compute.values[i]];
    const std::vector<Tile> owners = sorted_owners(value.layout);
    invariant((compute.first_column ? std::ranges::includes(owners, tiles) : owners == tiles) &&
                  (!value.weight || value.weight->homes.empty() ||
                   (i == 3 && has_own_share(compute.call))),
              "{}: operand {} is not on the tiles that compute", where, i);
  }
}

void verify_work(const Program& program, const Move& move, const std::string& where) {
  for (const Fetch& fetch : move.fetches) {
    invariant(program.values[fetch.from].weight &&
                  program.values[fetch.from].layout == program.values[fetch.to].layout,
              "{}: a fetch does not read a weight of its own layout", where);
  }
  const auto written = values_written({move, {}});
  for (const Conversion& conversion : move.conversions) {
    for (const ValueId id : values_read(*conversion.from)) {
      const Value& source = program.values[id];
      invariant(std::ranges::count(written, id) == 0 &&
                    source.dtype == program.values[conversion.to].dtype &&
                    (!source.weight || source.weight->homes.empty()),
                "{}: a conversion cannot read v{}", where, index_of(id));
    }
  }
}

void print_op(std::ostream& out, const Op& op, const char* indent) {
  match(
      op.work,
      [&](const Move& move) {
        fmt::print(out, "{}move  # {}\n", indent, op.origin.name);
        for (const Conversion& c : move.conversions)
          fmt::print(out, "{}  v{} = {}\n", indent, index_of(c.to), to_string(*c.from));
        for (const Fetch& f : move.fetches)
          fmt::print(out, "{}  v{} = fetch v{}\n", indent, index_of(f.to), index_of(f.from));
      },
      [&](const Compute& compute) {
        std::vector<std::string> texts;
        for (int i = 1; i < kMostOperands; ++i) {
          if (compute.values[i]) texts.push_back(fmt::format("v{}", index_of(*compute.values[i])));
          if (compute.call.operands[i].form == Operand::Form::kScalar)
            texts.push_back(fmt::format("{:g}", compute.call.operands[i].value));
        }
        if (!compute.scales.empty())
          texts.push_back(fmt::format("scale {}", fmt::join(compute.scales, " ")));
        if (compute.call.ends_fusion) texts.emplace_back("fused with the last");
        fmt::print(out, "{}v{} = {}({})  # {}\n", indent, index_of(*compute.values[0]),
                   name_of(compute.call), fmt::join(texts, ", "), op.origin.name);
      });
}

}  // namespace

KernelCall sized_call(const Program& program, const Compute& compute,
                      const std::array<int, kMostOperands>& cells) {
  const auto format = [&](int operand) {
    const Value& value = program.values[compute.values[operand].value()];
    return value.layout.format(cells[operand], value.dtype);
  };
  const auto narrow = [](std::int64_t extent) { return static_cast<std::int32_t>(extent); };
  using enum Kernel;
  KernelCall call = compute.call;
  constexpr std::array kSizedByOperand{kPack, kRowSum, kRowMax, kMoments, kArgmax};
  const ShardFormat block = format(call.kernel == kWriteCache                             ? 2
                                   : std::ranges::count(kSizedByOperand, call.kernel) > 0 ? 1
                                                                                          : 0);
  const auto width = [&](int operand) { return narrow(format(operand).extent[kColumn]); };
  const auto layout = [&](int operand) -> const Layout& {
    return program.values[compute.values[operand].value()].layout;
  };
  call.rows = narrow(block.extent[kRow]);
  call.columns = narrow(block.extent[kColumn]);
  if (slides_window(call.kernel)) call.window = compute.windows[layout(0).position(cells[0])[kRow]];
  switch (call.kernel) {
    case kGemm:
    case kConv:
    case kDots:
    case kSwappedGemm:
    case kSelect: call.inner = width(1); break;
    case kZero:
      call.rows = KernelCall().rows;
      call.columns = narrow(block.matrix_bytes());
      break;
    case kCastToPanels: call.inner = narrow(block.padded_rows()); break;
    case kApplyMoments:
    case kRmsNorm: call.inner = compute.values[4] ? width(4) / kMomentValues : 1; break;
    case kRotate: call.inner = width(2); break;
    case kMergeKeys: call.inner = width(2) / 2; break;
    case kBest: call.inner = width(1) / 2; break;
    case kArgmax: call.first = narrow(layout(1).origin(cells[1])[kColumn]); break;
    case kWriteCache:
      call.inner = narrow(format(0).extent[kRow]);
      call.first = narrow(layout(0).origin(cells[0])[kRow]);
      break;
    case kCacheSoftmax:
      call.inner = narrow(format(2).extent[kRow]);
      call.first = narrow(layout(0).origin(cells[0])[kColumn]);
      break;
    case kSum:
    case kInterleavedSum:
      call.inner = narrow(format(1).extent[kMatrix] / block.extent[kMatrix]);
      call.rows = 1;  // The whole matrix as one run, with its padding.
      call.columns = narrow(block.matrix_bytes() / block.element_bytes());
      break;
    default: break;
  }
  return call;
}

std::vector<ValueId> values_read(const Op& op) {
  if (const auto* compute = std::get_if<Compute>(&op.work)) return operands(*compute, false);
  std::vector<ValueId> values;
  for (const Conversion& c : std::get<Move>(op.work).conversions)
    std::ranges::copy(values_read(*c.from), std::back_inserter(values));
  for (const Fetch& f : std::get<Move>(op.work).fetches) values.push_back(f.from);
  return values;
}

std::vector<ValueId> values_written(const Op& op) {
  if (const auto* compute = std::get_if<Compute>(&op.work)) return operands(*compute, true);
  std::vector<ValueId> values;
  for (const Conversion& c : std::get<Move>(op.work).conversions) values.push_back(c.to);
  for (const Fetch& f : std::get<Move>(op.work).fetches) values.push_back(f.to);
  return values;
}

void verify(const Program& program) {
  IdVector<ValueId, bool> defined(program.values.size());
  for (const ValueId id : program.values.ids()) {
    verify_value(program.values[id], index_of(id), program.target.tiles);
    defined[id] = program.values[id].weight.has_value();
  }
  for (const ValueId id : program.inputs) defined[id] = true;
  for (const Op& op : program.ops) {
    const std::string where = to_string(op.origin);
    for (const ValueId id : values_read(op)) {
      invariant(defined.contains(id) && defined[id], "{} reads v{} before it is written", where,
                index_of(id));
    }
    for (const ValueId id : values_written(op)) {
      invariant(defined.contains(id) &&
                    (!program.values[id].weight || program.values[id].weight->is_state),
                "{} writes v{}, which is no variable", where, index_of(id));
      defined[id] = true;
    }
    match(op.work, [&](const auto& work) { verify_work(program, work, where); });
  }
  for (const ValueId id : program.alive_at_end())
    invariant(defined[id], "output v{} is never written", index_of(id));
}

std::vector<ValueId> Program::alive_at_end() const {
  std::vector<ValueId> values = outputs;
  for (const LinkEnds& ends : {links, prompt ? prompt->links : LinkEnds()}) {
    values.insert(values.end(), ends.received.begin(), ends.received.end());
    values.insert(values.end(), ends.sent.begin(), ends.sent.end());
  }
  return values;
}

void print(std::ostream& out, const Program& program) {
  for (const ValueId id : program.values.ids()) {
    const Value& value = program.values[id];
    const std::string storage =
        !value.weight ? ""
        : value.weight->homes.empty()
            ? "; resident"
            : fmt::format("; resident in {} homes", value.weight->homes.size());
    fmt::print(out, "v{} : {}{}{}  # {}\n", index_of(id), name_of(value.dtype),
               to_string(value.layout), storage, value.name);
  }
  for (const ValueId id : program.inputs) fmt::print(out, "input v{}\n", index_of(id));
  for (const Loop& loop : with_straight_stretches(program.loops, program.ops.size())) {
    if (program.prompt && loop.first == program.main_ops() && loop.first < loop.end)
      out << "the prompt's program\n";
    if (loop.count > 1) fmt::print(out, "repeat {} times\n", loop.count);
    for (std::uint32_t i = loop.first; i < loop.end; ++i)
      print_op(out, program.ops[i], loop.count > 1 ? "  " : "");
  }
  for (const ValueId id : program.outputs) fmt::print(out, "output v{}\n", index_of(id));
  for (const ValueId id : program.links.sent) fmt::print(out, "send v{}\n", index_of(id));
}

}  // namespace tw::ipu::mid
