#include "targets/ipu21/low/low.h"

#include <fmt/ostream.h>

#include "support/overloaded.h"

namespace tw::ipu::low {
namespace {

void verify_work(const Program& program, const Compute& compute) {
  for (const Call& entry : compute.calls) {
    check_signature(entry.call);
    for (int i = 0; i < kMostOperands; ++i) {
      if (!entry.call.operands[i].in_memory()) continue;
      require(program.buffers.contains(entry.buffers[i]),
              "a call names a buffer that does not exist");
      const Buffer& buffer = program.buffers[entry.buffers[i]];
      const Access access = access_of(entry.call, i);
      if (buffer.tile != entry.tile ||
          entry.call.operands[i].address + access.span() - access.overread > buffer.bytes ||
          (access.writes && buffer.kind == Buffer::Kind::kWeight && !buffer.is_state)) {
        fail("{} on tile {} reaches outside b{}, or writes a weight", name_of(entry.call),
             index_of(entry.tile), index_of(entry.buffers[i]));
      }
    }
  }
}

void verify_work(const Program& program, const Exchange& exchange) {
  for (const Transfer& transfer : exchange.transfers) {
    const auto buffer_at = [&](const Ref& ref) -> const Buffer& {
      require(program.buffers.contains(ref.buffer) && ref.offset % kWordBytes == 0 &&
                  ref.offset + std::int64_t{transfer.words} * kWordBytes <=
                      program.buffers[ref.buffer].bytes,
              "a transfer is misaligned, or reaches outside b{}", index_of(ref.buffer));
      return program.buffers[ref.buffer];
    };
    const Tile source = buffer_at(transfer.source).tile;
    bool leaves = false;
    for (const Ref& to : exchange.destinations_of(transfer)) {
      require(buffer_at(to).is_temporary(), "a transfer overwrites b{}, an input or a weight",
              index_of(to.buffer));
      leaves |= buffer_at(to).tile != source;
    }
    require(leaves, "a transfer never leaves tile {}", index_of(source));
  }
}

void print_work(std::ostream& out, const Compute& compute) {
  for (const Call& entry : compute.calls) {
    const KernelCall& call = entry.call;
    fmt::print(out, "  tile {}: {} {}x{}x{}", index_of(entry.tile), name_of(call), call.rows,
               call.inner, call.columns);
    for (int i = 0; i < kMostOperands; ++i) {
      if (call.operands[i].in_memory())
        fmt::print(out, " b{}+{}", index_of(entry.buffers[i]), call.operands[i].address);
      if (call.operands[i].form == Operand::Form::kScalar)
        fmt::print(out, " {:g}", call.operands[i].value);
    }
    out << '\n';
  }
}

void print_work(std::ostream& out, const Exchange& exchange) {
  for (const Transfer& transfer : exchange.transfers) {
    const Ref& first = exchange.destinations[transfer.first_destination];
    fmt::print(
        out, "  {} words: b{}+{} -> b{}+{}{}\n", transfer.words, index_of(transfer.source.buffer),
        transfer.source.offset, index_of(first.buffer), first.offset,
        transfer.destination_count > 1 ? fmt::format(" and {} more", transfer.destination_count - 1)
                                       : "");
  }
}

}  // namespace

void verify(const Program& program) {
  for (const Step& step : program.steps) {
    try {
      match(step.work, [&](const auto& work) { verify_work(program, work); });
    } catch (const Error& error) {
      invariant(false, "{}: {}", to_string(step.origin), error.what());
    }
  }
}

void print(std::ostream& out, const Program& program) {
  for (const BufferId id : program.buffers.ids()) {
    const Buffer& buffer = program.buffers[id];
    fmt::print(out, "b{} : tile {}, {} bytes of v{}{}\n", index_of(id), index_of(buffer.tile),
               buffer.bytes, index_of(buffer.value),
               buffer.layers > 1 ? fmt::format(", {} layers", buffer.layers) : "");
  }
  for (const Loop& loop : program.loops)
    fmt::print(out, "repeat steps {} to {}, {} times\n", loop.first, loop.end - 1, loop.count);
  for (std::size_t i = 0; i < program.steps.size(); ++i) {
    const Step& step = program.steps[i];
    fmt::print(out, "step {}: {}  # {}\n", i,
               std::holds_alternative<Compute>(step.work) ? "compute" : "exchange",
               step.origin.name);
    match(step.work, [&](const auto& work) { print_work(out, work); });
  }
}

}  // namespace tw::ipu::low
