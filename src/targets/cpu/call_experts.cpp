// A mixture of experts.

#include <algorithm>
#include <cmath>

#include "targets/cpu/calls.h"
#include "targets/cpu/kernels/rows.h"

namespace tw::cpu {
namespace {

using tiled::GroupRows;

std::span<std::int64_t> row_of(const tiled::Frame& frame, const tiled::View& groups,
                               GroupRows::Row row) {
  return {frame.first_of<std::int64_t>(groups) + row * groups.stride(0),
          static_cast<std::size_t>(groups.extent(1))};
}

/// The task's own, as far as they are not empty.
std::span<const std::int64_t> experts_of_slots(const Part& part, const tiled::ExpertProduct& op) {
  const auto own = row_of(part.frame, op.groups, GroupRows::kExpertOfSlot)
                       .subspan(part.rows().first, part.rows().count);
  return {own.begin(), std::ranges::find(own, GroupRows::kEmpty)};
}

/// The rows of some slots. Valid until this thread's next call.
kernels::Matrix rows_of_slots(const Part& part, const tiled::ExpertProduct& op,
                              tiled::Range slots) {
  const kernels::Matrix left = part.whole(op.left);
  if (op.has_row_for_each_slot) return left.from(slots.first, 0);
  const auto rows =
      row_of(part.frame, op.groups, GroupRows::kRowOfSlot).subspan(slots.first, slots.count);
  if (rows.back() - rows.front() + 1 == slots.count) return left.from(rows.front(), 0);
  const std::int64_t inner = op.left.extent(1);
  thread_local AlignedFloats scratch;
  float* const together = scratch.at_least(slots.count * inner);
  for (std::int64_t i = 0; i < slots.count; ++i)
    std::copy_n(left.from(rows[i], 0).data, inner, together + i * inner);
  return {together, inner};
}

}  // namespace

void run_rows(const Part& part, const tiled::Route& op) {
  const std::int64_t experts = op.x.extent(1);
  thread_local std::vector<std::int64_t> best;
  best.resize(op.form.count);
  for (std::int64_t row = 0; row < part.rows().count; ++row) {
    const kernels::Rows scores{1, experts, part.own_rows(op.x).from(row, 0)};
    kernels::sort_rows(scores, op.form.count, true, {best.data()});
    float* const shares = part.result().from(row, 0).data;
    std::fill_n(shares, experts, 0.0F);
    const auto weight = [&](std::int64_t expert) {
      return std::exp(scores.x.data[expert] - scores.x.data[best[0]]);
    };
    float total = 0;
    for (std::int64_t i = 0; i < (op.form.normalizes ? op.form.count : experts); ++i)
      total += weight(op.form.normalizes ? best[i] : i);
    for (const std::int64_t expert : best) shares[expert] = weight(expert) / total;
  }
}

int run_grouping(const Part& part, const GroupRows& op, std::int64_t live_rows) {
  const std::int64_t experts = op.shares.extent(1);
  const std::int64_t each = part.out.extent(1) / op.shares.extent(0);
  const auto expert_of_slot = row_of(part.frame, part.out, GroupRows::kExpertOfSlot);
  const auto row_of_slot = row_of(part.frame, part.out, GroupRows::kRowOfSlot);
  const auto slots_of_rows = row_of(part.frame, part.out, GroupRows::kSlotsOfRows);
  for (const auto& all : {expert_of_slot, row_of_slot, slots_of_rows})
    std::ranges::fill(all, GroupRows::kEmpty);

  // A counting sort. Until it ends, a row's entries are its experts.
  thread_local std::vector<std::int64_t> next;
  next.assign(experts, 0);
  for (std::int64_t row = 0; row < live_rows; ++row) {
    const float* shares = part.whole(op.shares).from(row, 0).data;
    for (std::int64_t expert = 0, taken = 0; expert < experts && taken < each; ++expert) {
      const int is_used = shares[expert] != 0 ? 1 : 0;  // A branch would seldom be predicted.
      slots_of_rows[row * each + taken] = is_used != 0 ? expert : GroupRows::kEmpty;
      next[expert] += is_used;
      taken += is_used;
    }
  }
  const std::int64_t used = experts - std::ranges::count(next, 0);
  std::int64_t end = 0;
  for (std::int64_t& start : next) start = std::exchange(end, end + start);
  for (std::int64_t i = 0; i < live_rows * each; ++i) {
    const std::int64_t expert = slots_of_rows[i];
    if (expert == GroupRows::kEmpty) continue;
    const std::int64_t slot = slots_of_rows[i] = next[expert]++;
    expert_of_slot[slot] = expert;
    row_of_slot[slot] = i / each;
  }
  return static_cast<int>(used);
}

Packed::Streams first_weights_of(const Part& part, const tiled::ExpertProduct& op,
                                 const PackedWeights& weights) {
  const std::int64_t expert =
      row_of(part.frame, op.groups, GroupRows::kExpertOfSlot)[part.rows().first];
  if (expert == GroupRows::kEmpty) return {};
  return weights[op.weights[expert]]->start_of(part.columns().first, part.columns().count);
}

void run_expert_product(const Part& part, const tiled::ExpertProduct& op,
                        const PackedWeights& weights) {
  const tiled::Range columns = part.columns();
  const std::span<const std::int64_t> experts = experts_of_slots(part, op);
  for (auto first = experts.begin(), end = first; first != experts.end(); first = end) {
    end = std::upper_bound(first, experts.end(), *first);
    const Packed& packed = *weights[op.weights[*first]];
    fetch(packed.start_of(columns.first, columns.count), 0, kFirstBytes);
    const std::int64_t done = first - experts.begin();
    kernels::Linear call{
        .rows = end - first,
        .inner = op.left.extent(1),
        .columns = columns.count,
        .left = rows_of_slots(part, op, {part.rows().first + done, end - first}),
        .bias = op.bias ? part.own_columns(*op.bias).from(*first, 0).data : nullptr,
        .out = part.result().from(done, 0)};
    packed.supply(call, columns.first);
    kernels::linear(call);
  }
  part.clear_rows_from(std::ssize(experts));
}

void for_each_slot(const tiled::Frame& frame, const tiled::ExpertProduct& op,
                   const std::function<void(std::int64_t, std::int64_t)>& visit) {
  const auto experts = row_of(frame, op.groups, GroupRows::kExpertOfSlot);
  const auto rows = row_of(frame, op.groups, GroupRows::kRowOfSlot);
  for (std::int64_t slot = 0; slot < std::ssize(experts) && experts[slot] != GroupRows::kEmpty;
       ++slot)
    visit(experts[slot], op.has_row_for_each_slot ? slot : rows[slot]);
}

void run_mixing(const Part& part, const tiled::MixExperts& op) {
  const auto expert_of_slot = row_of(part.frame, op.groups, GroupRows::kExpertOfSlot);
  const auto slots_of_rows = row_of(part.frame, op.groups, GroupRows::kSlotsOfRows);
  thread_local std::vector<kernels::ScaledRow> terms;
  for (std::int64_t row = 0; row < part.rows().count; ++row) {
    terms.clear();
    for (const std::int64_t slot :
         slots_of_rows.subspan((part.rows().first + row) * op.slots_of_row, op.slots_of_row)) {
      if (slot == GroupRows::kEmpty) continue;
      terms.push_back({part.own_columns(op.results).from(slot, 0).data,
                       *part.own_rows(op.shares).from(row, expert_of_slot[slot]).data});
    }
    kernels::sum_scaled_rows(terms, part.columns().count, part.result().from(row, 0).data);
  }
  apply_steps(part, op.epilogue.steps);
}

}  // namespace tw::cpu
