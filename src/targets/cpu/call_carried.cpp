// A decoder's recurrent layers.

#include "targets/cpu/calls.h"
#include "targets/cpu/kernels/carried.h"

namespace tw::cpu {
namespace {

/// Calls `work(first row, state)` for each sequence of the step, with one operator's part of its
/// states from float `first` on.
template <class Work>
void for_each_sequence(const RunParameters& run, int index, std::int64_t first, const Work& work) {
  const std::span<const tiled::Place> places = run.rows.places.first(run.rows.live);
  thread_local std::vector<float*> after;
  for (std::size_t start = 0; start < places.size(); start += after.size()) {
    after.clear();
    for (const tiled::Place& place : places.subspan(start)) {
      if (place.sequence != places[start].sequence) break;
      after.push_back(run.states->at(place.writes, index, first));
    }
    work(static_cast<std::int64_t>(start),
         kernels::CarriedState{run.states->at(places[start].reads, index, first), after});
  }
}

}  // namespace

void run_causal_conv(Part& part, const tiled::CausalConv& op, const RunParameters& run) {
  const tiled::Range channels = part.columns();
  for_each_sequence(run, op.form.state, channels.first,
                    [&](std::int64_t row, const kernels::CarriedState& state) {
                      convolve_causally({channels.count, op.taps.extent(0), op.x.extent(1),
                                         part.own(op.x).from(row, 0), part.own_columns(op.taps),
                                         part.result().from(row, 0)},
                                        state);
                    });
  part.clear_rows_from(run.rows.live);
  apply_steps(part, op.epilogue.steps);
}

void run_linear_attention(Part& part, const tiled::LinearAttention& op, const RunParameters& run) {
  const std::int64_t key_size = op.key.extent(3);
  const std::int64_t value_size = op.value.extent(3);
  part.for_each_matrix([&] {
    const std::int64_t head = part.index(0) * part.out.extent(1) + part.index(1);
    for_each_sequence(
        run, op.form.state, head * key_size * value_size,
        [&](std::int64_t row, const kernels::CarriedState& state) {
          const auto rows = [&](const tiled::View& view) { return part.whole(view).from(row, 0); };
          attend_linearly(
              {key_size, value_size, rows(op.query), rows(op.key), rows(op.value), rows(op.decay),
               op.rate ? rows(*op.rate) : kernels::Matrix{}, part.result().from(row, 0)},
              state);
        });
    part.clear_rows_from(run.rows.live);
  });
}

}  // namespace tw::cpu
