#include "targets/ipu21/emit/annotate.h"

#include <algorithm>
#include <map>

#include "targets/ipu21/emit/emit.h"
#include "targets/ipu21/mid/answer_text.h"
#include "targets/ipu21/place/needs.h"

namespace tw::ipu::emit {
namespace {

void note_operators(const mid::Program& plan, const low::Estimate& estimate,
                    const low::Program& program, const std::vector<std::uint32_t>& starts,
                    Notes& notes) {
  std::map<std::string, std::uint32_t> numbers;
  for (std::size_t i = 0; i < plan.main_ops(); ++i) {
    const mid::Op& op = plan.ops[i];
    const auto [entry, fresh] = numbers.try_emplace(op.name, numbers.size());
    if (fresh)
      notes.operators.push_back(
          {op.name, op.name.starts_with("repeat from ") ? "Repeat" : op.origin.op_type});
    if (i < estimate.by_op.size()) notes.operators[entry->second].estimate += estimate.by_op[i];
    notes.step_operators.resize(starts[program.op_ends[i]], entry->second);
  }
  for (const mid::Decision& decision : plan.decisions) {
    // A part of an operator has its name, and then the part in brackets.
    const std::string& name = decision.question.op;
    if (plan.prompt && name.ends_with(mid::kPromptSuffix)) continue;
    const std::size_t part = numbers.contains(name) ? name.size() : name.rfind(" (");
    const auto found = numbers.find(name.substr(0, part));
    if (found == numbers.end()) continue;
    notes.operators[found->second].choices.push_back(
        {std::string(name_of(decision.question.aspect)) + name.substr(part),
         to_text(decision.question.aspect, decision.chosen.answer)});
  }
}

void note_phases(const mid::Program& plan, const low::Estimate& estimate,
                 const low::Program& program, const std::vector<std::uint32_t>& starts,
                 Notes& notes) {
  for (const low::Estimate::Phase& phase : estimate.phases) {
    if (phase.op >= plan.main_ops()) break;
    for (std::uint32_t step = phase.op == 0 ? 0 : program.op_ends[phase.op - 1];
         step < program.op_ends[phase.op]; ++step) {
      if (!std::holds_alternative<low::Exchange>(program.steps[step].work)) continue;
      notes.phases.push_back({starts[step], starts[step + 1] - starts[step], phase.cycles,
                              phase.payload_bytes, phase.fragments});
    }
  }
}

void note_buffers(const mid::Program& plan, const low::Program& program,
                  const place::Placement& placement, const std::vector<std::uint32_t>& starts,
                  Notes& notes) {
  using Kind = Notes::Buffer::Kind;
  IdVector<mid::ValueId, bool> fetched(plan.values.size());
  for (const mid::Op& op : plan.ops) {
    if (const auto* move = std::get_if<mid::Move>(&op.work)) {
      for (const mid::Fetch& fetch : move->fetches) fetched[fetch.to] = true;
    }
  }
  for (const mid::Value& value : plan.values) notes.tensor_names.push_back(value.name);

  const auto needs = place::find_needs(program, plan);
  const int last_step =
      plan.main_ops() == 0 ? -1 : static_cast<int>(program.op_ends[plan.main_ops() - 1]) - 1;
  for (const low::BufferId id : program.buffers.ids()) {
    const low::Buffer& buffer = program.buffers[id];
    const int first = std::max(needs[id].first, 0);
    const int last = std::min(needs[id].last, last_step);
    if (buffer.kind == low::Buffer::Kind::kWeight || first > last) continue;
    const Kind kind = buffer.kind == low::Buffer::Kind::kInput     ? Kind::kInput
                      : buffer.kind == low::Buffer::Kind::kStaging ? Kind::kStaging
                      : fetched[buffer.value]                      ? Kind::kWeightCopy
                                                                   : Kind::kActivation;
    notes.buffers.push_back(
        {buffer.tile, kind, placement.addresses[id], static_cast<std::uint32_t>(buffer.bytes),
         static_cast<std::uint32_t>(buffer.value), starts[first], starts[last + 1] - 1});
  }
}

}  // namespace

Notes annotate(const mid::Program& plan, const low::Estimate& estimate, const low::Program& program,
               const place::Placement& placement, const exchange::Schedule& schedule) {
  const std::vector<std::uint32_t> starts = package_steps(program, schedule);
  Notes notes;
  note_operators(plan, estimate, program, starts, notes);
  note_phases(plan, estimate, program, starts, notes);
  note_buffers(plan, program, placement, starts, notes);
  return notes;
}

}  // namespace tw::ipu::emit
