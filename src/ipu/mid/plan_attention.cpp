// Softmax, and attention with its scores stored.

#include <algorithm>

#include "graph/types.h"
#include "ipu/mid/traffic.h"
#include "ipu/mid/vector_op.h"

namespace tw::ipu::mid {
namespace {

using Form = Operand::Form;

struct Exponentials {
  Source values;
  Source sums;
};

Exponentials plan_exponentials(Planner& planner, const Source& x, float scale, const Source* mask) {
  VectorOp op(planner, {.kernel = Kernel::kSoftmax, .parameter = scale}, x.shape);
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

Source plan_normalize(Planner& planner, const Source& x, const Source& sums) {
  VectorOp op(planner, {.kernel = Kernel::kNormalize}, x.shape);
  op.add(x, Form::kFull).add(sums, Form::kColumn);
  return op.emit(op.choose_owners());
}

Source plan_block(Planner& planner, std::span<const Source> operands, float scale) {
  const std::string name = planner.operator_name();
  const auto product = [&](const char* suffix, const Source& left, const Source& right) {
    planner.rename_operator(name + suffix);
    Source result = plan_matmul(planner, left, right);
    planner.rename_operator(name);
    return result;
  };
  // Dividing after the second product keeps small probabilities out of the subnormal range.
  const Exponentials exponentials =
      plan_exponentials(planner, product(kScoresSuffix, operands[0], operands[1]), scale,
                        operands.size() == 4 ? &operands[3] : nullptr);
  return plan_normalize(planner, product(kValuesSuffix, exponentials.values, operands[2]),
                        exponentials.sums);
}

/// Into how many blocks the scores are cut, so that only one block is stored at a time.
std::int64_t choose_blocks(Planner& planner, const Shape& scores, bool masked) {
  constexpr std::int64_t kMostBlocks = 128;
  constexpr std::int64_t kPhasesInABlock = 7;
  const Index3 rows = as_rows(scores);
  const auto bytes = [&](std::int64_t blocks) {
    return (masked ? 3 : 2) * ceil_div(rows[kRow], blocks * planner.tiles()) * rows[kColumn] *
           size_of(planner.precision());
  };
  const auto estimate = [](std::int64_t blocks) { return blocks * kPhasesInABlock * kEmptyPhase; };
  std::vector<Option> options{{"1", estimate(1)}};
  for (std::int64_t blocks = 1;
       blocks < 1 << planner.most_halvings() && bytes(blocks) > planner.scratch_bytes();) {
    blocks *= 2;
    options.insert(options.begin(), {std::to_string(blocks), estimate(blocks)});
  }
  return parse_counts(planner.choose("blocks", options, [&](const std::string& text) {
    const auto count = parse_counts(text);
    return count.size() == 1 && count[0] <= kMostBlocks ? std::optional(estimate(count[0]))
                                                        : std::nullopt;
  }))[0];
}

}  // namespace

Source plan_softmax(Planner& planner, const Source& x) {
  const Exponentials exponentials = plan_exponentials(planner, x, 1, nullptr);
  return plan_normalize(planner, exponentials.values, exponentials.sums);
}

Source plan_attention(Planner& planner, std::span<const Source> operands, float scale) {
  const Shape scores = graph::product_shape(operands[0].shape, operands[1].shape);
  const std::int64_t blocks = choose_blocks(planner, scores, operands.size() == 4);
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
    results.push_back(plan_block(planner, parts, scale));
  }
  return planner.concatenate(results, static_cast<int>(results[0].shape.size()) + axis);
}

}  // namespace tw::ipu::mid
