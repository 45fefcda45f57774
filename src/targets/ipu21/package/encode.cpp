#include "package_generated.h"
#include "support/error.h"
#include "targets/ipu21/package/container.h"
#include "targets/ipu21/package/package.h"

namespace tw::ipu {
namespace {

using Writer = flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;

template <class Enum>
auto code(Enum value) {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

template <class Item, class Convert>
auto each(const std::vector<Item>& items, Convert convert) {
  std::vector<decltype(convert(items[0]))> result;
  result.reserve(items.size());
  for (const Item& item : items) result.push_back(convert(item));
  return result;
}

stored::Index3 store(const Index3& index) {
  return {static_cast<std::int32_t>(index[0]), static_cast<std::int32_t>(index[1]),
          static_cast<std::int32_t>(index[2])};
}

Offset<stored::Binding> store(Writer& out, const Binding& binding) {
  const auto shards = each(binding.shards, [](const Binding::Shard& s) {
    return stored::Shard(code(s.tile), s.address, store(s.origin), store(s.extent));
  });
  const stored::Index3 shape = store(binding.shape);
  return stored::CreateBindingDirect(out, code(binding.dtype), code(binding.order), &shape,
                                     &shards);
}

stored::Slide store(const Window::Slide& s) {
  return {s.input, s.output, s.kernel, s.stride, s.dilation, s.pad};
}

Offset<stored::Compute> store(Writer& out, const ComputeStep& step) {
  std::vector<stored::Operand> operands;
  const auto calls = each(step.calls, [&](const TileCall& entry) {
    const KernelCall& call = entry.call;
    int count = kMostOperands;
    while (count > 0 && call.operands[count - 1].form == Operand::Form::kNone) --count;
    for (const Operand& o : std::span(call.operands).first(count)) {
      operands.emplace_back(code(o.form), o.address, o.step, o.pitch, o.value);
    }
    return stored::Call(code(entry.tile), code(call.kernel), code(call.dtype), code(call.function),
                        call.rows, call.columns, call.inner, call.parameter, count);
  });
  const KernelCall any = step.calls.empty() ? KernelCall() : step.calls[0].call;
  std::uint8_t wide = 0;
  for (int i = 0; i < kMostOperands; ++i) wide |= any.operands[i].wide ? 1 << i : 0;
  const auto firsts = each(step.calls, [](const TileCall& entry) { return entry.call.first; });
  const auto windows = each(step.calls, [](const TileCall& entry) {
    const Window& window = entry.call.window;
    return stored::Window(window.images, store(window.y), store(window.x), window.group_channels,
                          window.group_filters);
  });
  const bool has_firsts = std::ranges::count(firsts, 0) != std::ssize(firsts);
  return stored::CreateComputeDirect(out, &calls, &operands, &step.scales, code(any.fusion),
                                     any.ends_fusion, wide, code(any.bad_rows), any.in_panels,
                                     has_firsts ? &firsts : nullptr,
                                     slides_window(any.kernel) ? &windows : nullptr);
}

Offset<stored::Exchange> store(Writer& out, const ExchangeStep& step) {
  std::vector<stored::RowSite> rows;
  std::vector<stored::Patch> patches;
  std::vector<stored::Patch> sharing_patches;
  for (const ExchangeStep::RowSite& row : step.rows) {
    for (const Patch& patch : row.patches) {
      invariant(patch.values.empty(), "a package's patches follow a constant step");
      patches.emplace_back(rows.size(), patch.offset, patch.initial, patch.step);
    }
    for (const Patch& patch : row.sharing_patches)
      sharing_patches.emplace_back(rows.size(), patch.offset, patch.initial, 0);
    rows.emplace_back(row.address, row.words, row.base_step, row.enters_moving,
                      row.patcher == Patcher::kWorkers);
  }
  const Traffic& traffic = step.traffic;
  std::vector<std::uint32_t> destinations;
  const auto transfers = each(traffic.transfers, [&](const Transfer& t) {
    for (const Destination& to : traffic.destinations_of(t)) {
      destinations.push_back(code(to.tile) << kDestinationAddressBits | to.address / kWordBytes);
    }
    const auto step_bytes = static_cast<std::int32_t>(traffic.source_address(t, 1) - t.address);
    return stored::Transfer(code(t.source), t.address, t.words, step_bytes, t.destination_count);
  });
  return stored::CreateExchangeDirect(out, &rows, &patches, &sharing_patches, traffic.iterations,
                                      &transfers, &destinations);
}

Offset<stored::Step> store(Writer& out, const Step& step) {
  if (const auto* compute = std::get_if<ComputeStep>(&step.work)) {
    return stored::CreateStepDirect(out, step.origin.c_str(), store(out, *compute));
  }
  return stored::CreateStepDirect(out, step.origin.c_str(), 0,
                                  store(out, std::get<ExchangeStep>(step.work)));
}

Offset<stored::Output> store(Writer& out, const Package::Output& output) {
  const std::vector<std::int64_t> shape(output.type.shape.begin(), output.type.shape.end());
  return stored::CreateOutputDirect(out, output.name.c_str(), code(output.type.dtype), &shape,
                                    output.host_index, store(out, output.binding), output.chip);
}

Offset<stored::Probe> store(Writer& out, const Chip::Probe& probe) {
  const auto names = out.CreateVectorOfStrings(probe.names);
  return stored::CreateProbe(out, probe.step, names, store(out, probe.binding), probe.images);
}

std::vector<stored::Segment> store(const std::vector<Chip::Segment>& segments) {
  return each(segments, [](const Chip::Segment& s) {
    return stored::Segment(code(s.tile), s.address, s.bytes, s.offset, s.weight, s.layers);
  });
}

Offset<stored::TinyWeight> store(Writer& out, const Chip::TinyWeight& weight) {
  const auto segments = store(weight.misrounded);
  return stored::CreateTinyWeightDirect(out, weight.step, weight.iteration, weight.has_many,
                                        &segments);
}

std::vector<stored::Loop> store(const std::vector<Loop>& loops) {
  return each(loops, [](const Loop& l) { return stored::Loop(l.first, l.end, l.count); });
}

template <class Item>
auto store_all(Writer& out, const std::vector<Item>& items) {
  return out.CreateVector(each(items, [&](const Item& item) { return store(out, item); }));
}

/// The fields that the tables of a program and of a package have in common.
class ProgramFields {
 public:
  ProgramFields(Writer& out, const Program& program)
      : inputs_(store_all(out, program.inputs)),
        steps_(store_all(out, program.steps)),
        loops_(out.CreateVectorOfStructs(store(program.loops))),
        from_host_(out.CreateVector(program.from_host)),
        sent_(store_all(out, program.sent)) {}

  template <class Builder>
  void add_to(Builder& table) const {
    table.add_inputs(inputs_);
    table.add_steps(steps_);
    table.add_loops(loops_);
    table.add_from_host(from_host_);
    table.add_sent(sent_);
  }

 private:
  template <class Element>
  using List = Offset<flatbuffers::Vector<Element>>;

  List<Offset<stored::Binding>> inputs_;
  List<Offset<stored::Step>> steps_;
  List<const stored::Loop*> loops_;
  List<std::int32_t> from_host_;
  List<Offset<stored::Binding>> sent_;
};

Offset<stored::Program> store_prompt(Writer& out, const Program& prompt) {
  const ProgramFields fields(out, prompt);
  stored::ProgramBuilder table(out);
  fields.add_to(table);
  return table.Finish();
}

Offset<stored::Decoding> store(Writer& out, const Package::Decoding& decoding) {
  return stored::CreateDecoding(out, decoding.cache.sequences, decoding.cache.capacity,
                                decoding.chunk_tokens, store(out, decoding.choices));
}

Offset<stored::Machine> store(Writer& out, const Machine& machine) {
  const std::vector speeds(machine.speeds.begin(), machine.speeds.end());
  const auto kernels = each(machine.kernels, [&](const MeasuredCost& cost) {
    const KernelShape& s = cost.shape;
    return stored::CreateMeasuredCostDirect(out, s.kernel.c_str(), code(s.dtype), s.rows, s.columns,
                                            s.inner, s.window, cost.cycles);
  });
  return stored::CreateMachineDirect(out, machine.tile_bytes, machine.clock_hz,
                                     machine.barrier_cycles, &speeds, machine.host_bytes_per_second,
                                     &kernels, machine.link_bytes_per_second,
                                     machine.link_latency_cycles, machine.fabric_speed);
}

Offset<stored::Notes> store(Writer& out, const Notes& notes) {
  const auto operators = each(notes.operators, [&](const Notes::Operator& op) {
    const auto choices = each(op.choices, [&](const Notes::Choice& choice) {
      return stored::CreateChoiceDirect(out, choice.aspect.c_str(), choice.answer.c_str());
    });
    return stored::CreateOperatorDirect(out, op.name.c_str(), op.type.c_str(), op.estimate,
                                        &choices);
  });
  const auto phases = each(notes.phases, [](const Notes::Phase& p) {
    return stored::PhaseEstimate(p.step, p.steps, p.estimate, p.payload_bytes, p.fragments);
  });
  const auto names =
      each(notes.tensor_names, [&](const std::string& name) { return out.CreateString(name); });
  const auto buffers = each(notes.buffers, [](const Notes::Buffer& b) {
    return stored::Buffer(code(b.tile), code(b.kind), b.address, b.bytes, b.tensor, b.first,
                          b.last);
  });
  return stored::CreateNotesDirect(out, &operators, &notes.step_operators, &phases, &names,
                                   &buffers);
}

/// `add_model(table)` adds what is not the chip's own.
template <class AddModel>
Offset<stored::Package> store_chip(Writer& out, const Chip& chip, AddModel add_model) {
  const ProgramFields program(out, chip);
  const auto tile_bytes = out.CreateVector(chip.tile_bytes);
  const auto probes = store_all(out, chip.probes);
  const auto segments = out.CreateVectorOfStructs(store(chip.segments));
  const auto weight_names = out.CreateVectorOfStrings(chip.weight_names);
  const auto tiny_weights = store_all(out, chip.tiny_weights);
  const auto notes = chip.notes ? store(out, *chip.notes) : 0;
  const auto prompt = chip.prompt ? store_prompt(out, *chip.prompt) : 0;
  stored::PackageBuilder table(out);
  program.add_to(table);
  table.add_estimated_cycles(chip.estimated_cycles);
  table.add_tile_bytes(tile_bytes);
  table.add_probes(probes);
  table.add_segments(segments);
  table.add_weight_names(weight_names);
  table.add_tiny_weights(tiny_weights);
  table.add_notes(notes);
  table.add_prompt(prompt);
  add_model(table);
  return table.Finish();
}

}  // namespace

std::string encode(const Package& package) {
  Writer out;
  std::vector<std::string_view> images{package.chips[0].image};
  std::vector<Offset<stored::Package>> later;
  for (const Chip& chip : std::span(package.chips).subspan(1)) {
    const auto no_outputs = store_all(out, std::vector<Package::Output>());
    later.push_back(store_chip(out, chip, [&](stored::PackageBuilder& table) {
      table.add_outputs(no_outputs);
      table.add_image_bytes(chip.image.size());
    }));
    images.emplace_back(chip.image);
  }
  const auto later_chips = out.CreateVector(later);
  const auto outputs = store_all(out, package.outputs);
  const auto f16_products = out.CreateVectorOfStrings(package.f16_products);
  const auto defaulted_inputs = out.CreateVectorOfStrings(package.defaulted_inputs);
  const auto machine = store(out, package.target().machine);
  const auto decoding = package.decoding ? store(out, *package.decoding) : 0;
  const auto float64_model =
      out.CreateVector(reinterpret_cast<const std::uint8_t*>(package.float64_model.data()),
                       package.float64_model.size());
  out.Finish(store_chip(out, package.chips[0], [&](stored::PackageBuilder& table) {
    table.add_tiles(package.target().tiles);
    table.add_machine(machine);
    table.add_precision(code(package.precision));
    table.add_multiplies(package.multiplies.value_or(-1));
    table.add_outputs(outputs);
    table.add_f16_products(f16_products);
    table.add_defaulted_inputs(defaulted_inputs);
    table.add_float64_model(float64_model);
    table.add_decoding(decoding);
    table.add_later_chips(later_chips);
  }));
  return wrap({reinterpret_cast<const char*>(out.GetBufferPointer()), out.GetSize()},
              package.host_program, images, package.version);
}

}  // namespace tw::ipu
