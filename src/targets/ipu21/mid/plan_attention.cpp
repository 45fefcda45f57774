// Softmax, and attention with its scores stored.

#include <algorithm>
#include <cmath>

#include "graph/types.h"
#include "targets/ipu21/mid/traffic.h"
#include "targets/ipu21/mid/vector_op.h"

namespace tw::ipu::mid {
namespace {

using Form = Operand::Form;

struct Exponentials {
  Source values;
  Source sums;
};

Exponentials plan_exponentials(Planner& planner, const Source& x, float scale, const Source* mask,
                               BadRows bad_rows) {
  VectorOp op(
      planner,
      {.kernel = Kernel::kSoftmax, .dtype = x.dtype, .parameter = scale, .bad_rows = bad_rows},
      x.shape);
  op.add(x, Form::kFull);
  if (mask) op.add(*mask, Form::kFull);
  const Layout layout = whole_rows(planner, x.shape);
  Compute compute = op.prepare(layout);
  compute.call.operands[3].form = Form::kColumn;
  compute.values[0] = planner.add_value(layout, x.dtype, "exponentials");
  compute.values[3] = planner.add_value(collapsed(layout, kColumn), DType::kF32, "row sums");
  planner.compute(compute);
  Shape column = x.shape;
  column.back() = 1;
  return {planner.stored(*compute.values[0], x.shape), planner.stored(*compute.values[3], column)};
}

Source plan_normalize(Planner& planner, const Source& x, const Source& sums, DType dtype) {
  VectorOp op(planner, {.kernel = Kernel::kNormalize, .dtype = dtype}, x.shape);
  op.add(x, Form::kFull).add(sums, Form::kColumn);
  return op.emit(op.choose_owners());
}

Source plan_block(Planner& planner, const graph::Attention& op, std::span<const Source> operands) {
  using enum graph::Attention::Operand;
  const DType dtype = operands[kQuery].dtype;
  const auto pointwise = [&](const char* part, Function function, const std::vector<Argument>& in,
                             const Shape& shape) {
    return planner.in_part(part, [&] {
      return plan_pointwise(planner, Kernel::kPointwise, function, in, {dtype, shape});
    });
  };
  // A scale below 1 may be what keeps F16 scores in range. In FP8, calibration has seen that they
  // fit.
  const bool scales_first =
      dtype == DType::kF16 && std::fabs(op.scale) < 1 &&
      !planner.in_part(kScoresSuffix, [&] { return multiplies_in_fp8(planner); });
  Source query = operands[kQuery];
  if (scales_first) query = pointwise(" (scale)", Function::kMul, {query, op.scale}, query.shape);
  Source scores = planner.in_part(
      kScoresSuffix, [&] { return plan_matmul(planner, query, operands[kKey], false); });
  if (operands.size() > kKeep)
    scores = pointwise(" (keep)", Function::kWhere, {operands[kKeep], scores, 0.0F}, scores.shape);

  // Dividing after the second product keeps small probabilities out of the subnormal range. Its
  // sums then grow with the number of keys, and so are F32.
  const Exponentials exponentials =
      plan_exponentials(planner, scores, scales_first ? 1 : op.scale,
                        operands.size() > kMask ? &operands[kMask] : nullptr,
                        op.guarded ? BadRows::kZeros : BadRows::kNaN);
  const Source sums = planner.in_part(kValuesSuffix, [&] {
    return plan_matmul(planner, exponentials.values, operands[kValue], true);
  });
  return plan_normalize(planner, sums, exponentials.sums, dtype);
}

/// Into how many blocks the scores are cut, so that only one block is stored at a time.
std::int64_t choose_blocks(Planner& planner, const Shape& scores, std::int64_t bytes_for_each) {
  constexpr std::int64_t kMostBlocks = 128;
  constexpr std::int64_t kPhasesInABlock = 7;
  const Index3 rows = as_rows(scores);
  const auto bytes = [&](std::int64_t blocks) {
    return ceil_div(rows[kRow], blocks * planner.tiles()) * rows[kColumn] * bytes_for_each;
  };
  const auto estimate = [&](std::int64_t blocks) {
    return blocks * kPhasesInABlock * empty_phase(planner.machine());
  };
  std::vector<Option> options{{Count{1}, estimate(1)}};
  for (std::int64_t blocks = 1;
       blocks < 1 << planner.most_halvings() && bytes(blocks) > planner.scratch_bytes();) {
    blocks *= 2;
    options.insert(options.begin(), {Count{blocks}, estimate(blocks)});
  }
  const auto unlisted = [&](const Answer& answer) {
    const std::int64_t blocks = std::get<Count>(answer).value;
    return blocks <= kMostBlocks ? std::optional(estimate(blocks)) : std::nullopt;
  };
  return std::get<Count>(planner.choose(Aspect::kBlocks, options, unlisted)).value;
}

}  // namespace

Source plan_softmax(Planner& planner, const Source& x) {
  const Exponentials exponentials = plan_exponentials(planner, x, 1, nullptr, BadRows::kNaN);
  return plan_normalize(planner, exponentials.values, exponentials.sums, x.dtype);
}

Source plan_attention(Planner& planner, const graph::Attention& op,
                      std::span<const Source> operands) {
  const Shape scores = graph::product_shape(operands[0].shape, operands[1].shape);
  std::int64_t bytes = 2 * size_of(operands[0].dtype);  // A score and its exponential.
  for (const Source& mask : operands.subspan(graph::Attention::kMask)) bytes += size_of(mask.dtype);
  const std::int64_t blocks = choose_blocks(planner, scores, bytes);
  // Blocks of heads or images share nothing. Blocks of queries each need all keys and values.
  const auto longest = std::max_element(scores.begin(), scores.end() - 2);
  const int axis = longest != scores.end() - 2 && *longest >= blocks
                       ? static_cast<int>(longest - scores.end())
                       : -2;
  const Cuts cuts = even_cuts(scores.end()[axis], blocks);
  std::vector<Source> results;
  for (std::size_t block = 1; block < cuts.size(); ++block) {
    std::vector<Source> parts(operands.begin(), operands.end());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const bool whole = (axis == -2 && (i == 1 || i == 2)) || std::ssize(parts[i].shape) < -axis ||
                         parts[i].shape.end()[axis] == 1 || cuts.size() == 2;
      if (!whole) parts[i] = planner.slice(parts[i], axis, cuts[block - 1], cuts[block]);
    }
    results.push_back(plan_block(planner, op, parts));
  }
  return planner.concatenate(results, static_cast<int>(results[0].shape.size()) + axis);
}

}  // namespace tw::ipu::mid
