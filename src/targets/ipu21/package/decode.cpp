#include <map>
#include <numeric>

#include "package_generated.h"
#include "support/error.h"
#include "support/pages.h"
#include "targets/ipu21/package/container.h"
#include "targets/ipu21/package/machine_file.h"
#include "targets/ipu21/package/package.h"

namespace tw::ipu {
namespace {

/// One for each iteration, of each step by which the sources of a phase move.
constexpr std::int64_t kMostDriftEntries = 1 << 24;

Index3 load_index(const stored::Index3& index) {
  return {index.matrix(), index.row(), index.column()};
}

Window::Slide load_slide(const stored::Slide& s) {
  return {s.input(), s.output(), s.kernel(), s.stride(), s.dilation(), s.pad()};
}

class TableLoader {
 public:
  explicit TableLoader(std::size_t table_bytes) : bytes_left_(table_bytes) {}

  Binding load(const stored::Binding& in) {
    Binding binding{static_cast<DType>(in.dtype()),
                    static_cast<Order>(in.order()),
                    load_index(*in.shape()),
                    {}};
    for (const stored::Shard* s : take(in.shards())) {
      binding.shards.push_back({static_cast<Tile>(s->tile()), s->address(), load_index(s->origin()),
                                load_index(s->extent())});
    }
    return binding;
  }

  ComputeStep load(const stored::Compute& in) {
    ComputeStep step;
    if (in.scales()) step.scales.assign(take(in.scales()).begin(), in.scales()->end());
    const auto suits_calls = [&](const auto* list) {
      return list == nullptr || take(list).size() == in.calls()->size();
    };
    require(suits_calls(in.firsts()) && suits_calls(in.windows()),
            "a step's lists differ in length");
    std::uint32_t next = 0;
    for (const stored::Call* c : take(in.calls())) {
      KernelCall call{static_cast<Kernel>(c->kernel()),
                      static_cast<DType>(c->dtype()),
                      static_cast<Function>(c->function()),
                      static_cast<Fusion>(in.fusion()),
                      in.ends_fusion(),
                      c->rows(),
                      c->columns(),
                      c->inner(),
                      c->parameter()};
      require(
          c->operand_count() <= kMostOperands && next + c->operand_count() <= in.operands()->size(),
          "a call has too many operands");
      call.bad_rows = static_cast<BadRows>(in.bad_rows());
      call.in_panels = in.in_panels();
      if (in.firsts()) call.first = in.firsts()->Get(step.calls.size());
      if (in.windows() && slides_window(call.kernel)) {
        const stored::Window* w = in.windows()->Get(step.calls.size());
        call.window = {w->images(), load_slide(w->y()), load_slide(w->x()), w->group_channels(),
                       w->group_filters()};
      }
      for (int i = 0; i < c->operand_count(); ++i) {
        const stored::Operand* o = in.operands()->Get(next++);
        call.operands[i] = {
            static_cast<Operand::Form>(o->form()), o->address(), o->step(), o->pitch(), o->value(),
            (in.wide_operands() >> i & 1) != 0};
      }
      step.calls.push_back({static_cast<Tile>(c->tile()), call});
    }
    return step;
  }

  Traffic load_traffic(const stored::Exchange& in, std::uint32_t phase) {
    Traffic traffic;
    std::map<std::int32_t, std::int32_t> drift_of_step;
    traffic.phase = phase;
    traffic.iterations = in.iterations();
    require(in.iterations() >= 1 && in.iterations() <= static_cast<int>(kMostTileBytes),
            "a phase has an invalid iteration count");
    std::uint32_t next = 0;
    for (const stored::Transfer* t : take(in.transfers())) {
      const auto [known, fresh] = drift_of_step.try_emplace(t->step());
      if (fresh) known->second = traffic.intern(drift(t->step(), traffic.iterations));
      traffic.transfers.push_back({static_cast<Tile>(t->source()), false, t->address(), t->words(),
                                   known->second, next, t->destination_count()});
      next += t->destination_count();
    }
    traffic.destinations.reserve(in.destinations()->size());
    for (const std::uint32_t packed : take(in.destinations())) {
      traffic.destinations.push_back({static_cast<Tile>(packed >> kDestinationAddressBits),
                                      packed % (1U << kDestinationAddressBits) * kWordBytes});
    }
    return traffic;
  }

  ExchangeStep load(const stored::Exchange& in, std::uint32_t phase) {
    ExchangeStep step{{}, load_traffic(in, phase)};
    for (const stored::RowSite* row : take(in.rows())) {
      step.rows.push_back({row->address(),
                           row->words(),
                           {},
                           {},
                           row->by_workers() ? Patcher::kWorkers : Patcher::kSupervisor,
                           row->base_step(),
                           row->enters_moving()});
    }
    const auto load_patches = [&](const auto& patches,
                                  std::vector<Patch> ExchangeStep::RowSite::*list) {
      for (const stored::Patch* p : patches) {
        require(p->tile() < step.rows.size(), "a patch is for a tile that is not in use");
        (step.rows[p->tile()].*list).push_back({p->offset(), p->initial(), p->step()});
      }
    };
    load_patches(take(in.patches()), &ExchangeStep::RowSite::patches);
    load_patches(take(in.sharing_patches()), &ExchangeStep::RowSite::sharing_patches);
    return step;
  }

  void load_model(const stored::Package& in, Package& package) {
    for (const stored::Output* o : take(in.outputs())) {
      package.outputs.push_back(
          {take(o->name()).str(),
           {static_cast<DType>(o->dtype()), {take(o->shape()).begin(), o->shape()->end()}},
           o->host_index(),
           load(*o->binding()),
           o->chip()});
    }
    package.f16_products = load_names(in.f16_products());
    package.defaulted_inputs = load_names(in.defaulted_inputs());
    if (const stored::Decoding* d = in.decoding())
      package.decoding = {{d->sequences(), d->capacity()}, d->chunk_tokens(), load(*d->choices())};
  }

  template <class Table>
  void load_program(const Table& in, Program& program) {
    for (const stored::Binding* input : take(in.inputs())) program.inputs.push_back(load(*input));
    std::uint32_t phases = 0;
    for (const stored::Step* s : take(in.steps())) {
      require((s->compute() != nullptr) != (s->exchange() != nullptr),
              "a step is of no known kind");
      Step& step = program.steps.emplace_back(Step{{}, take(s->origin()).str()});
      if (s->compute()) {
        step.work = load(*s->compute());
      } else {
        step.work = load(*s->exchange(), phases++);
      }
    }
    for (const stored::Loop* l : take(in.loops()))
      program.loops.push_back({l->first(), l->end(), l->count()});
    if (in.from_host()) {
      program.from_host.assign(take(in.from_host()).begin(), in.from_host()->end());
    } else {
      program.from_host.resize(program.inputs.size());
      std::iota(program.from_host.begin(), program.from_host.end(), 0);
    }
    if (in.sent()) {
      for (const stored::Binding* sent : take(in.sent())) program.sent.push_back(load(*sent));
    }
  }

  Machine load(const stored::Machine& in) {
    Machine machine{in.tile_bytes(), in.clock_hz(), in.barrier_cycles()};
    require(in.speeds()->size() == machine.speeds.size(), "the package's machine is malformed");
    std::memcpy(machine.speeds.data(), in.speeds()->Data(), sizeof machine.speeds);
    machine.host_bytes_per_second = in.host_bytes_per_second();
    machine.link_bytes_per_second = in.link_bytes_per_second();
    machine.link_latency_cycles = in.link_latency_cycles();
    machine.fabric_speed = in.fabric_speed();
    if (in.kernels()) {
      for (const stored::MeasuredCost* k : take(in.kernels())) {
        machine.kernels.push_back({{take(k->kernel()).str(), static_cast<DType>(k->dtype()),
                                    k->rows(), k->columns(), k->inner(), k->window()},
                                   k->cycles()});
      }
    }
    check(machine);
    return machine;
  }

  Chip load_chip(const stored::Package& in, const Target& target, std::string_view image) {
    Chip chip;
    chip.target = target;
    chip.estimated_cycles = in.estimated_cycles();
    chip.tile_bytes.assign(take(in.tile_bytes()).begin(), in.tile_bytes()->end());
    load_program(in, chip);
    if (in.prompt()) load_program(*in.prompt(), chip.prompt.emplace());
    for (const stored::Probe* p : take(in.probes()))
      chip.probes.push_back({p->step(), load_names(p->names()), load(*p->binding()), p->images()});
    chip.segments = load_segments(in.segments());
    if (in.tiny_weights()) {
      for (const stored::TinyWeight* w : take(in.tiny_weights())) {
        chip.tiny_weights.push_back(
            {w->step(), w->iteration(), w->has_many(), load_segments(w->misrounded())});
      }
    }
    chip.weight_names = load_names(in.weight_names());
    if (in.notes()) chip.notes = load(*in.notes());
    reserve_pages(chip.image, image.size());
    chip.image = image;
    return chip;
  }

  Notes load(const stored::Notes& in) {
    Notes notes;
    for (const stored::Operator* o : take(in.operators())) {
      Notes::Operator& op = notes.operators.emplace_back(
          Notes::Operator{take(o->name()).str(), take(o->type()).str(), o->estimate()});
      for (const stored::Choice* c : take(o->choices()))
        op.choices.push_back({take(c->aspect()).str(), take(c->answer()).str()});
    }
    notes.step_operators.assign(in.step_operators()->begin(), in.step_operators()->end());
    for (const stored::PhaseEstimate* p : take(in.phases())) {
      notes.phases.push_back(
          {p->step(), p->steps(), p->estimate(), p->payload_bytes(), p->fragments()});
    }
    notes.tensor_names = load_names(in.tensor_names());
    for (const stored::Buffer* b : take(in.buffers())) {
      notes.buffers.push_back({static_cast<Tile>(b->tile()),
                               static_cast<Notes::Buffer::Kind>(b->kind()), b->address(),
                               b->bytes(), b->tensor(), b->first(), b->last()});
    }
    return notes;
  }

 private:
  std::vector<Chip::Segment> load_segments(
      const flatbuffers::Vector<const stored::Segment*>* list) {
    std::vector<Chip::Segment> segments;
    for (const stored::Segment* s : take(list)) {
      segments.push_back({static_cast<Tile>(s->tile()), s->address(), s->bytes(), s->offset(),
                          s->weight(), s->layers()});
    }
    return segments;
  }

  /// An optional list may be null.
  std::vector<std::string> load_names(
      const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>* list) {
    std::vector<std::string> names;
    if (!list) return names;
    for (const flatbuffers::String* name : take(list)) names.push_back(take(name).str());
    return names;
  }

  /// A FlatBuffer may name one list any number of times, and so be far larger once it is loaded.
  /// Ours never do, so their lists add up to less than the tables.
  template <class List>
  const List& take(const List* list) {
    using Element = std::remove_pointer_t<typename List::return_type>;
    // The verifier checks only that a list's length is aligned.
    require(
        list->size() == 0 || reinterpret_cast<std::uintptr_t>(list->Data()) % alignof(Element) == 0,
        "a list in the package's tables is misaligned");
    const std::size_t bytes = list->size() * sizeof(Element);
    require(bytes <= bytes_left_, "the package's tables overlap");
    bytes_left_ -= bytes;
    return *list;
  }

  std::vector<std::int32_t> drift(std::int32_t step, int iterations) {
    std::vector<std::int32_t> bytes(step == 0 ? 0 : iterations);
    drift_entries_ += std::ssize(bytes);
    require(drift_entries_ <= kMostDriftEntries, "the package's sources move in too many ways");
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::int32_t>(i * step);
    return bytes;
  }

  std::int64_t drift_entries_ = 0;
  std::size_t bytes_left_;
};

}  // namespace

Package decode(std::string_view bytes) {
  const Sections sections = unwrap(bytes);
  require(sections.tables.size() < FLATBUFFERS_MAX_BUFFER_SIZE,
          "the package's tables are past the limit of 2 GiB");
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(sections.tables.data()),
                                 sections.tables.size());
  require(stored::VerifyPackageBuffer(verifier), "the package's tables are malformed");
  const stored::Package& in = *stored::GetPackage(sections.tables.data());

  Package package;
  package.version = sections.version;
  package.precision = static_cast<DType>(in.precision());
  package.host_program = sections.host_program;
  if (const auto* model = in.float64_model())
    package.float64_model.assign(model->begin(), model->end());
  if (in.multiplies() >= 0) package.multiplies = in.multiplies();
  TableLoader loader(sections.tables.size());
  loader.load_model(in, package);

  const Target target{in.tiles(), in.machine() ? loader.load(*in.machine()) : kIpu21};
  const std::uint32_t later = in.later_chips() ? in.later_chips()->size() : 0;
  require(later < kMostChips, "the package has more than {} chips", kMostChips);
  package.chips.resize(later + 1);
  std::string_view image = sections.image;
  for (std::uint32_t i = later; i > 0; --i) {
    const stored::Package& chip = *in.later_chips()->Get(i - 1);
    require(chip.image_bytes() <= image.size(), "the image lacks the part of chip {}", i);
    package.chips[i] =
        loader.load_chip(chip, target, image.substr(image.size() - chip.image_bytes()));
    image.remove_suffix(chip.image_bytes());
  }
  package.chips[0] = loader.load_chip(in, target, image);
  check(package);
  return package;
}

}  // namespace tw::ipu
