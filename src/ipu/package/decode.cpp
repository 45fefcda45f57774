#include "ipu/package/container.h"
#include "ipu/package/package.h"
#include "package_generated.h"
#include "support/error.h"

namespace tw::ipu {
namespace {

Index3 load(const stored::Index3& index) { return {index.matrix(), index.row(), index.column()}; }

Binding load(const stored::Binding& in) {
  Binding binding{
      static_cast<DType>(in.dtype()), static_cast<Order>(in.order()), load(*in.shape()), {}};
  for (const stored::Shard* s : *in.shards()) {
    binding.shards.push_back(
        {static_cast<Tile>(s->tile()), s->address(), load(s->origin()), load(s->extent())});
  }
  return binding;
}

ComputeStep load(const stored::Compute& in) {
  ComputeStep step;
  if (in.scales()) step.scales.assign(in.scales()->begin(), in.scales()->end());
  std::uint32_t next = 0;
  for (const stored::Call* c : *in.calls()) {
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
    for (Operand& operand : std::span(call.operands).first(c->operand_count())) {
      const stored::Operand* o = in.operands()->Get(next++);
      operand = {static_cast<Operand::Form>(o->form()), o->address(), o->step(), o->pitch(),
                 o->value()};
    }
    step.calls.push_back({static_cast<Tile>(c->tile()), call});
  }
  return step;
}

Traffic load_traffic(const stored::Exchange& in, std::uint32_t phase) {
  Traffic traffic;
  traffic.phase = phase;
  traffic.iterations = in.iterations();
  require(in.iterations() >= 1 && in.iterations() <= static_cast<int>(kSramBytes),
          "a phase has an invalid iteration count");
  std::uint32_t next = 0;
  for (const stored::Transfer* t : *in.transfers()) {
    std::vector<std::int32_t> drift(t->step() == 0 ? 0 : traffic.iterations);
    for (std::size_t i = 0; i < drift.size(); ++i)
      drift[i] = static_cast<std::int32_t>(i * t->step());
    traffic.transfers.push_back({static_cast<Tile>(t->source()), false, t->address(), t->words(),
                                 traffic.intern(drift), next, t->destination_count()});
    next += t->destination_count();
  }
  traffic.destinations.reserve(in.destinations()->size());
  for (const std::uint32_t packed : *in.destinations()) {
    traffic.destinations.push_back({static_cast<Tile>(packed >> kDestinationAddressBits),
                                    packed % (1U << kDestinationAddressBits) * kWordBytes});
  }
  return traffic;
}

ExchangeStep load(const stored::Exchange& in, std::uint32_t phase) {
  ExchangeStep step{{}, load_traffic(in, phase)};
  for (const stored::RowSite* row : *in.rows()) {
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
  load_patches(*in.patches(), &ExchangeStep::RowSite::patches);
  load_patches(*in.sharing_patches(), &ExchangeStep::RowSite::sharing_patches);
  return step;
}

void load_interface(const stored::Package& in, Package& package) {
  for (const stored::Binding* input : *in.inputs()) package.inputs.push_back(load(*input));
  for (const stored::Output* o : *in.outputs()) {
    package.outputs.push_back(
        {o->name()->str(),
         {static_cast<DType>(o->dtype()), {o->shape()->begin(), o->shape()->end()}},
         o->host_index(),
         load(*o->binding())});
  }
  for (const stored::Probe* p : *in.probes()) {
    std::vector<std::string> names;
    for (const flatbuffers::String* name : *p->names()) names.push_back(name->str());
    package.probes.push_back({p->step(), std::move(names), load(*p->binding())});
  }
}

void load_program(const stored::Package& in, Package& package) {
  std::uint32_t phases = 0;
  for (const stored::Step* s : *in.steps()) {
    require((s->compute() != nullptr) != (s->exchange() != nullptr), "a step is of no known kind");
    Step& step = package.steps.emplace_back(Step{{}, s->origin()->str()});
    if (s->compute()) {
      step.work = load(*s->compute());
    } else {
      step.work = load(*s->exchange(), phases++);
    }
  }
  for (const stored::Loop* l : *in.loops())
    package.loops.push_back({l->first(), l->end(), l->count()});
  for (const stored::Segment* s : *in.segments()) {
    package.segments.push_back({static_cast<Tile>(s->tile()), s->address(), s->bytes(), s->offset(),
                                s->weight(), s->layers()});
  }
  for (const flatbuffers::String* name : *in.weight_names())
    package.weight_names.push_back(name->str());
  if (!in.f16_products()) return;
  for (const flatbuffers::String* name : *in.f16_products())
    package.f16_products.push_back(name->str());
}

Notes load(const stored::Notes& in) {
  Notes notes;
  for (const stored::Operator* o : *in.operators()) {
    Notes::Operator& op = notes.operators.emplace_back(
        Notes::Operator{o->name()->str(), o->type()->str(), o->estimate()});
    for (const stored::Choice* c : *o->choices())
      op.choices.push_back({c->aspect()->str(), c->answer()->str()});
  }
  notes.step_operators.assign(in.step_operators()->begin(), in.step_operators()->end());
  for (const stored::PhaseEstimate* p : *in.phases()) {
    notes.phases.push_back(
        {p->step(), p->steps(), p->estimate(), p->payload_bytes(), p->fragments()});
  }
  for (const flatbuffers::String* name : *in.tensor_names())
    notes.tensor_names.push_back(name->str());
  for (const stored::Buffer* b : *in.buffers()) {
    notes.buffers.push_back({static_cast<Tile>(b->tile()),
                             static_cast<Notes::Buffer::Kind>(b->kind()), b->address(), b->bytes(),
                             b->tensor(), b->first(), b->last()});
  }
  return notes;
}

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
  package.target.tiles = in.tiles();
  package.precision = static_cast<DType>(in.precision());
  package.estimated_cycles = in.estimated_cycles();
  package.tile_bytes.assign(in.tile_bytes()->begin(), in.tile_bytes()->end());
  package.host_program = sections.host_program;
  package.image = sections.image;
  load_interface(in, package);
  load_program(in, package);
  if (in.notes()) package.notes = load(*in.notes());
  check(package);
  return package;
}

}  // namespace tw::ipu
