// A recurrent layer, as a few operators that each take some steps.

#include <algorithm>

#include "tiled/operators.h"
#include "tiled/tiling.h"

namespace tw::tiled {
namespace {

/// The next layer can start on the first part while this one takes the rest. With fewer steps or
/// multiply-adds in a part, moving the weights between cores would cost more than that gains.
constexpr std::int64_t kLeastStepsInPart = 32;
constexpr std::int64_t kLeastWorkInPart = 1 << 21;

}  // namespace

bool has_kernel(const graph::Recurrent& op) {
  using enum graph::Recurrent::Activation::Kind;
  return op.clip <= 0 && !op.has_peepholes && !op.input_forget &&
         std::ranges::all_of(op.activations, [](const graph::Recurrent::Activation& f) {
           return f.kind == kSigmoid || f.kind == kTanh || f.kind == kRelu;
         });
}

View emit_recurrence(Emitter& emitter, const graph::Recurrent& form, std::span<const View> operands,
                     const Shape& shape) {
  using enum graph::Recurrent::Operand;
  const Shape batch_first{1, 0, 2};
  const View& weights = operands[kWeights];
  const std::int64_t hidden = weights.extent(0);
  const bool has_two = form.cell == graph::Recurrent::Cell::kGru && !form.linear_before_reset;
  const auto packed = [&](std::int64_t first, std::int64_t gates) {
    return emitter.pack({{weights.within({{0, hidden}, {first * hidden, gates * hidden}})}});
  };
  Recurrence op{
      form,
      {},
      has_two ? std::vector{packed(0, 2), packed(2, 1)} : std::vector{packed(0, form.gates())},
      emitter.with_dense_rows(operands[kBias]),
      emitter.with_dense_rows(operands[kFirstState])
          .broadcast({1, shape[1], shape[2]})
          .permuted(batch_first),
      {}};
  if (form.has_lengths) op.lengths = emitter.as_dense(DType::kI64, operands[kLengths]);
  const View x = emitter.with_dense_rows(operands[kInput]);
  View out = emitter.temporary({DType::kF32, shape});
  const std::int64_t steps =
      std::max(kLeastStepsInPart, kLeastWorkInPart / weights.count() / shape[1]);
  std::vector<Range> parts = cut(shape[0], std::max<std::int64_t>(1, shape[0] / steps));
  if (form.backwards) std::ranges::reverse(parts);
  for (const Range& part : parts) {
    op.x = x.within({part}).permuted(batch_first);
    op.first_step = part.first;
    emitter.add(op, out.within({part}).permuted(batch_first));
    const std::int64_t last = form.backwards ? part.first : part.first + part.count - 1;
    op.first_state = out.within({{last, 1}}).permuted(batch_first);
  }
  return out;
}

}  // namespace tw::tiled
