#include "targets/cuda/stages.h"

#include <algorithm>
#include <numeric>

#include "targets/cuda/arguments.h"
#include "tiled/lower.h"

namespace tw::gpu {
namespace {

using tiled::OperatorId;

bool is_light(const tiled::Work& work) {
  return std::holds_alternative<tiled::Copy>(work) || std::holds_alternative<tiled::Gather>(work) ||
         std::holds_alternative<tiled::Pointwise>(work) ||
         std::holds_alternative<tiled::Reduce>(work);
}

/// For each operator, the earlier ones that write a buffer which it reads or writes.
std::vector<std::vector<std::size_t>> find_producers(const tiled::Program& program) {
  std::vector<std::vector<std::size_t>> producers;
  IdVector<tiled::BufferId, std::optional<std::size_t>> last_writer(program.buffers.size());
  for (const tiled::Operator& op : program.operators) {
    std::vector<tiled::View> views = accesses(op.whole).reads;
    views.push_back(op.whole.out);
    std::vector<std::size_t>& own = producers.emplace_back();
    for (const tiled::View& view : views) {
      if (const auto writer = last_writer[view.buffer]) own.push_back(*writer);
    }
    last_writer[op.whole.out.buffer] = producers.size() - 1;
  }
  return producers;
}

/// Even ones are the host's.
std::vector<int> number_stages(const tiled::Program& program) {
  const std::vector<std::vector<std::size_t>> producers = find_producers(program);
  std::vector<bool> on_host;
  std::vector<bool> is_early;  // Whether it could run before any launch.
  for (const tiled::Operator& op : program.operators) {
    const bool follows_early =
        std::ranges::all_of(producers[on_host.size()], [&](std::size_t i) { return is_early[i]; });
    on_host.push_back(needs_host(program, op.whole));
    is_early.push_back(follows_early && (on_host.back() || is_light(op.whole.work)));
  }
  for (std::size_t i = producers.size(); i-- > 0;) {
    for (const std::size_t producer : producers[i]) {
      if (on_host[i] && is_early[producer]) on_host[producer] = true;
    }
  }
  std::vector<int> stages;
  for (std::size_t i = 0; i < producers.size(); ++i) {
    int stage = 0;
    for (const std::size_t producer : producers[i]) stage = std::max(stage, stages[producer]);
    stages.push_back((stage % 2 == 0) == on_host[i] ? stage : stage + 1);
  }
  return stages;
}

}  // namespace

bool supports(const graph::Op& op) {
  if (const auto* codes = std::get_if<graph::QuantizedMatMul>(&op))
    return (codes->bits == 4 || codes->bits == 8) && codes->block % kBlockRows == 0;
  if (const auto* cached = std::get_if<graph::CachedAttention>(&op)) return !cached->has_sinks;
  return tiled::supports(op) &&
         !graph::is_one_of<graph::IntegerMatMul, graph::ByteRange, graph::IntegerConv,
                           graph::Resample, graph::Recurrent, graph::PackedAttention, graph::Route,
                           graph::Experts, graph::CausalConv, graph::LinearAttention>(op);
}

bool needs_host(const tiled::Program& program, const tiled::Tile& whole) {
  const auto is_too_wide = [&](const tiled::View& view) {
    return program.dtype(view) == DType::kF64 || program.dtype(view) == DType::kU64;
  };
  if (const auto* copy = std::get_if<tiled::Copy>(&whole.work))
    return is_too_wide(copy->from) || is_too_wide(whole.out);
  if (const auto* gather = std::get_if<tiled::Gather>(&whole.work)) {
    return gather->form.form != graph::Gather::Form::kSlices || gather->data.count() == 0 ||
           !gather->indices.reshaped({gather->indices.count()}) || is_too_wide(gather->data) ||
           is_too_wide(gather->indices) || is_too_wide(whole.out);
  }
  return std::holds_alternative<tiled::Interpret>(whole.work);
}

std::vector<Stage> sort_into_stages(tiled::Program& program) {
  const std::vector<int> numbers = number_stages(program);
  std::vector<std::size_t> order(numbers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return numbers[i]; });

  std::vector<Stage> stages;
  IdVector<OperatorId, tiled::Operator> sorted;
  IdVector<OperatorId, OperatorId> renumbered(order.size());
  for (const std::size_t i : order) {
    const bool on_host = numbers[i] % 2 == 0;
    if (stages.empty() || stages.back().on_host != on_host)
      stages.push_back({on_host, sorted.size(), sorted.size()});
    ++stages.back().end;
    const auto id = static_cast<OperatorId>(i);
    renumbered[id] = sorted.add(std::move(program.operators[id]));
  }
  program.operators = std::move(sorted);
  for (tiled::Program::Named& named : program.tensors) named.after = renumbered[named.after];
  std::ranges::stable_sort(program.tensors, {}, &tiled::Program::Named::after);
  return stages;
}

}  // namespace tw::gpu
