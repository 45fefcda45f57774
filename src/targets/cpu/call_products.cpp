// Matrix products, and the recurrent layers that are made of them.

#include "targets/cpu/calls.h"
#include "targets/cpu/kernels/cells.h"

namespace tw::cpu {
namespace {

/// Valid until this thread's next call.
kernels::Matrix left_of(const Part& part, const tiled::Product& op, std::int64_t rows) {
  const kernels::Matrix left = part.own_rows(op.left);
  if (!op.norm) return left;
  thread_local AlignedFloats scratch;
  float* const normal = scratch.at_least(rows * op.inner);
  kernels::normalize_rows({rows,
                           op.inner,
                           op.norm->form.epsilon,
                           left,
                           part.frame.first_of(op.norm->gain),
                           part.frame.first_of(op.norm->bias),
                           {normal, op.inner},
                           op.norm->form.centred,
                           op.norm->gain.stride(0) == 0});
  return {normal, op.inner};
}

/// A task's sequences, through the steps of a recurrence.
class Recurring {
 public:
  Recurring(const Part& part, const tiled::Recurrence& op, const PackedWeights& weights)
      : frame_(part.frame),
        out_(part.out),
        op_(op),
        weights_(weights),
        batch_(part.along(0)),
        hidden_(out_.extent(2) / op.form.states()),
        width_(op.x.extent(2)) {
    thread_local AlignedFloats scratch;
    sums_ = {scratch.at_least(batch_.count * width_), width_};
    std::ranges::transform(op.form.activations, activations_.begin(), [](const auto& f) {
      using enum graph::Recurrent::Activation::Kind;
      return f.kind == kSigmoid ? Function::kSigmoid
             : f.kind == kTanh  ? Function::kTanh
                                : Function::kMax;
    });
  }

  void run() const {
    const std::int64_t steps = out_.extent(1);
    kernels::Matrix old = at<const float>(op_.first_state, 0);
    InterruptCounter interrupts;
    for (std::int64_t i = 0; i < steps; ++i) {
      interrupts.count(batch_.count * hidden_ * width_ / 16);
      const std::int64_t step = op_.form.backwards ? steps - 1 - i : i;
      take(step, old);
      old = at<const float>(out_, step);
    }
  }

 private:
  /// A row for each sequence.
  template <class T>
  kernels::MatrixOf<T> at(const tiled::View& view, std::int64_t step) const {
    return {frame_.first_of<T>(view) + batch_.first * view.stride(0) + step * view.stride(1),
            view.stride(0)};
  }

  void multiply(kernels::Matrix left, std::size_t which, std::int64_t first,
                std::int64_t end) const {
    kernels::Linear call{.rows = batch_.count,
                         .inner = hidden_,
                         .columns = end - first,
                         .left = left,
                         .bias = frame_.first_of(op_.bias) + first,
                         .out = sums_.from(0, first)};
    weights_[op_.weights[which]]->supply(call, 0);
    kernels::linear(call);
  }

  void take(std::int64_t step, kernels::Matrix old) const {
    const kernels::Matrix x = at<const float>(op_.x, step);
    const kernels::MutableMatrix state = at<float>(out_, step);
    const auto cell = [&](std::int64_t row) -> kernels::CellStep {
      return {hidden_,
              activations_,
              x.from(row, 0).data,
              sums_.from(row, 0).data,
              old.from(row, 0).data,
              state.from(row, 0).data};
    };
    const bool resets_state = op_.weights.size() == 2;
    multiply(old, 0, 0, resets_state ? 2 * hidden_ : width_);
    if (resets_state) {
      for (std::int64_t row = 0; row < batch_.count; ++row) reset_gru_state(cell(row));
      multiply({state.data, state.row_stride}, 1, 2 * hidden_, width_);
    }
    for (std::int64_t row = 0; row < batch_.count; ++row) {
      using enum graph::Recurrent::Cell;
      if (op_.lengths && op_.first_step + step >=
                             frame_.first_of<std::int64_t>(*op_.lengths)[batch_.first + row]) {
        std::copy_n(cell(row).old_state, out_.extent(2), cell(row).state);
      } else if (op_.form.cell == kGru) {
        finish_gru_step(cell(row), !resets_state);
      } else {
        op_.form.cell == kLstm ? finish_lstm_step(cell(row)) : finish_simple_step(cell(row));
      }
    }
  }

  const tiled::Frame& frame_;
  const tiled::View& out_;
  const tiled::Recurrence& op_;
  const PackedWeights& weights_;
  tiled::Range batch_;
  std::int64_t hidden_;
  std::int64_t width_;  // Of all gates.
  kernels::MutableMatrix sums_;
  std::array<Function, 3> activations_{};
};

}  // namespace

std::optional<kernels::Linear::Rounding> rounding_of(const Part& part, const tiled::Product& op) {
  if (!op.rounding) return {};
  const auto& [scale, lowest] = *op.rounding;
  return {{*part.frame.first_of(scale), *part.frame.first_of(lowest)}};
}

void run_product(Part& part, const tiled::Product& op, const FusedSteps& fused,
                 const PackedWeights& weights, std::int64_t live_rows) {
  const tiled::Range columns = part.columns();
  kernels::Linear call{
      .rows = live_rows, .inner = op.inner, .columns = columns.count, .left = {}, .out = {}};
  if (const auto* own = std::get_if<tiled::Product::Columns>(&op.right)) {
    const Packed& packed = *weights[own->weight];
    fetch(packed.start_of(columns.first, columns.count), 0, kFirstBytes);
    packed.supply(call, columns.first);
  }
  call.rounding = rounding_of(part, op);
  part.for_each_matrix([&] {
    call.left = left_of(part, op, live_rows);
    if (const auto* right = std::get_if<tiled::View>(&op.right))
      call.right = part.own_columns(*right);
    call.scale = fused.scale(part);
    call.bias = fused.bias(part);
    call.tail = fused.tail(part);
    call.out = part.result();
    kernels::linear(call);
    fused.apply_rest(part);
  });
}

void run_recurrence(Part& part, const tiled::Recurrence& op, const PackedWeights& weights) {
  Recurring(part, op, weights).run();
}

}  // namespace tw::cpu
