// Operators that work along each row.

#include <cmath>

#include "targets/cpu/calls.h"
#include "targets/cpu/kernels/reading.h"
#include "targets/cpu/kernels/rows.h"

namespace tw::cpu {
namespace {

kernels::Rows rows_of(const Part& part, const tiled::View& x) {
  return {part.rows().count, x.extent(-1), part.own_rows(x)};
}

}  // namespace

void run_rows(const Part& part, const tiled::Norm& op) {
  kernels::normalize_rows({part.rows().count, op.x.extent(-1), op.form.epsilon, part.own_rows(op.x),
                           part.frame.first_of(op.gain), part.frame.first_of(op.bias),
                           part.result(), op.form.centred, op.gain.stride(0) == 0});
}

void run_rows(const Part& part, const tiled::Rotation& op) {
  kernels::rotate_rows({part.rows().count, op.x.extent(-1), op.sines.extent(-1),
                        op.form.interleaved, part.own_rows(op.x), part.own_rows(op.cosines),
                        part.own_rows(op.sines), part.result()});
}

void run_rows(const Part& part, const tiled::Extremes& op) {
  const kernels::Rows rows = rows_of(part, op.x);
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const auto [least, most] =
        kernels::extremes_of({rows.x.from(row, 0).data, static_cast<std::size_t>(rows.width)});
    const float scale = least == most ? 1 : (most - least) / 255;
    float* to = part.result().from(row, 0).data;
    to[0] = op.gives_range ? scale : least;
    to[1] = op.gives_range ? -std::nearbyint(std::min(-least / scale, 255.0F)) : most;
  }
}

void run_rows(const Part& part, const tiled::Softmax& op) {
  softmax_rows(rows_of(part, op.x), part.result());
}

void run_rows(const Part& part, const tiled::Reduce& op) {
  reduce_rows(op.reduction, rows_of(part, op.x), part.result());
}

void run_rows(const Part& part, const tiled::RunningSum& op) {
  add_up_rows(rows_of(part, op.x), part.result());
}

void run_rows(const Part& part, const tiled::Sort& op) {
  sort_rows(rows_of(part, op.x), op.form.count, op.form.descending, part.result<std::int64_t>());
}

void run_rows(const Part& part, const tiled::Pointwise& op) {
  apply_steps(part, op.expression.steps);
}

}  // namespace tw::cpu
