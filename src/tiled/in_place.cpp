#include "tiled/in_place.h"

#include <algorithm>

namespace tw::tiled {
namespace {

/// Whether its kernels take any distance between rows.
bool takes_gaps(const Work& work) {
  return expression_in(work) != nullptr || std::holds_alternative<Copy>(work) ||
         std::holds_alternative<Norm>(work) || std::holds_alternative<Reduce>(work);
}

/// A view of a buffer whose elements have moved to `home`.
std::optional<View> moved(const View& view, const View& home, bool may_have_gaps) {
  std::optional<View> result = home.through(view.layout);
  if (!result || (!may_have_gaps && view.is_dense() && !result->is_dense())) return {};
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.extent(axis) > 1 && view.stride(axis) == 1 && result->stride(axis) != 1) return {};
  }
  return result;
}

/// The copies whose buffer is made of several parts that do not overlap, the last first.
std::vector<OperatorId> find_parts(const Program& program) {
  IdVector<BufferId, std::int64_t> written(program.buffers.size());
  for (const Operator& op : program.operators) written[op.whole.out.buffer] += op.whole.out.count();
  std::vector<OperatorId> parts;
  for (const OperatorId id : program.operators.ids()) {
    const auto& [work, out] = program.operators[id].whole;
    if (std::holds_alternative<Copy>(work) && out.count() < written[out.buffer] &&
        written[out.buffer] == program.buffers[out.buffer].count)
      parts.push_back(id);
  }
  std::ranges::reverse(parts);
  return parts;
}

}  // namespace

Program concatenate_in_place(Program program) {
  const std::vector<OperatorId> parts = find_parts(program);
  if (parts.empty()) return program;
  struct Use {
    View* view;
    bool may_have_gaps;
  };
  IdVector<BufferId, std::vector<Use>> uses(program.buffers.size());
  for (const OperatorId id : program.operators.ids()) {
    Operator& op = program.operators[id];
    const auto note = [&](View& view) {
      uses[view.buffer].push_back({&view, takes_gaps(op.whole.work)});
    };
    for_each_operand(op.whole.work, note);
    note(op.whole.out);
  }

  IdVector<OperatorId, bool> keep(program.operators.size(), true);
  IdVector<BufferId, std::optional<View>> homes(program.buffers.size());
  // Backwards, so that a part of a part moves only once.
  for (const OperatorId id : parts) {
    const View home = program.operators[id].whole.out;
    const View part = std::get<Copy>(program.operators[id].whole.work).from;
    const Buffer& buffer = program.buffers[part.buffer];
    if (buffer.kind != Buffer::Kind::kTemporary || buffer.dtype != program.dtype(home) ||
        part.count() != buffer.count || !part.is_dense())
      continue;
    const std::vector<Use>& own = uses[part.buffer];
    std::vector<View> views;
    for (const Use& use : own) {
      if (auto view = moved(*use.view, home, use.may_have_gaps)) views.push_back(std::move(*view));
    }
    if (views.size() < own.size()) continue;
    for (std::size_t i = 0; i < own.size(); ++i) *own[i].view = std::move(views[i]);
    uses[home.buffer].insert(uses[home.buffer].end(), own.begin(), own.end());
    homes[part.buffer] = home;
    keep[id] = false;
  }
  std::erase_if(program.tensors, [&](Program::Named& named) {
    while (const std::optional<View>& home = homes[named.view.buffer]) {
      const std::optional<View> view = home->through(named.view.layout);
      if (!view) return true;
      named.view = *view;
    }
    return false;
  });
  keep_operators(program, keep);
  return program;
}

}  // namespace tw::tiled
