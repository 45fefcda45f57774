// Operators that divide by a statistic of their input.

#include "import/onnx/term.h"
#include "support/error.h"
#include "support/shown.h"

namespace tw::onnx {
namespace {

using enum Function;

/// Normalises `x` over the axes from `axis` on.
ValueId normalized(Builder& b, const graph::Norm& op, ValueId x, int axis, ValueId gain,
                   ValueId bias) {
  const Dims shape = b.dims(x);
  const Dims row(shape.begin() + axis, shape.end());
  for (const ValueId id : {gain, bias}) {
    require(broadcast_dims(shape, b.dims(id)) == shape,
            "a scale or bias of {} is larger than input {}", shown(b.graph().type(id).shape),
            shown(shape.example()));
  }
  const auto normalize = [&](ValueId row_gain, ValueId row_bias) {
    const auto as_row = [&](ValueId v) { return Term(b, b.expand(v, row)).merged_from(0); };
    return b.reshape(b.add(op, {Term(b, x).merged_from(axis), as_row(row_gain), as_row(row_bias)}),
                     shape);
  };
  if (std::max(b.rank(gain), b.rank(bias)) <= std::ssize(row) && b.dtype(gain) == b.dtype(x))
    return normalize(gain, bias);
  const ValueId normal = b.cast(normalize(b.scalar(1, x), b.scalar(0, x)), b.dtype(gain));
  return b.apply(kAdd, {b.apply(kMul, {normal, gain}), bias});
}

/// A node's optional outputs.
NormStatistics stashed_statistics(Term x, const NodeView& node, const graph::Norm& op, int axis) {
  require(node.integer("stash_type", 1) == 1, "statistics are supported only in float32");
  return statistics_of(x, op, axis);
}

Results rms_norm(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  const int axis = normalize_axis(node.integer("axis", -1), x.rank());
  const graph::Norm op{node.real("epsilon", 1e-5F), false};
  const ValueId y = normalized(b, op, x, axis, node.input(1), b.scalar(0, node.input(1)));
  if (!node.has_output(1)) return {y};
  return {y, stashed_statistics(x, node, op, axis).inverse_deviation};
}

Results layer_norm(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  const int axis = normalize_axis(node.integer("axis", -1), x.rank());
  const graph::Norm op{node.real("epsilon", 1e-5F)};
  const ValueId bias = node.has_input(2) ? node.input(2) : b.scalar(0, x);
  const ValueId y = normalized(b, op, x, axis, node.input(1), bias);
  if (node.output_count() == 1) return {y};
  const NormStatistics found = stashed_statistics(x, node, op, axis);
  return {y, found.mean, found.inverse_deviation};
}

Term image_of(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  require(x.rank() >= 2, "its input needs a batch and a channel axis");
  return x;
}

/// An operand with `count` values, each for some neighbouring channels of `x`.
Term by_channel(Term x, const NodeView& node, int index, const Dim& count) {
  const Term given = x.with(node.input(index));
  require(given.dims() == Dims{count}, "input {} is {}, but must have {} values", index,
          shown(given.dims().example()), count.example());
  return given.widened(1).expand({count, x.dims()[1] / count}).along(1, x.rank()).cast(x.dtype());
}

Results batch_norm(Builder& b, const NodeView& node) {
  require(node.flag("spatial", true), "spatial=0 is not supported");
  const bool trains = node.flag("training_mode");
  require(trains || node.output_count() == 1, "it gives statistics only with training_mode");
  const Term given(b, node.input(0));
  const Term x = given.rank() == 1 ? given.widened(1) : image_of(b, node);
  // In float32 at least, since the variance may be past the range of float16.
  const auto operand = [&](int index) {
    const Term list = x.with(node.input(index));
    require(list.dims() == Dims{x.dims()[1]}, "input {} does not have a value for each channel",
            index);
    return list.cast(x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
  };
  Term mean = operand(3);
  Term variance = operand(4);
  Results results(1);
  if (trains) {
    const Term rows = x.swap(0, 1).merged_from(1).cast(mean.dtype());
    const Term centred = rows - rows.mean();
    mean = rows.mean().at(1, 0);
    variance = (centred * centred).mean().at(1, 0);
    const float momentum = node.real("momentum", 0.9F);
    for (const auto& [index, own] : {std::pair{3, mean}, {4, variance}})
      results.push_back(
          (operand(index) * momentum + own * (1 - momentum)).cast(b.dtype(node.input(3))));
  }
  const Term gain = operand(1) / (variance + node.real("epsilon", 1e-5F)).apply(kSqrt);
  const Term shift = operand(2) - mean * gain;
  const Term y = x.cast(gain.dtype()) * gain.along(1, x.rank()) + shift.along(1, x.rank());
  results[0] = y.cast(x.dtype()).reshape(given.dims());
  return results;
}

bool is_all(const Builder& b, ValueId id, double value) {
  const std::optional<Tensor>& constant = b.graph().values[id].constant;
  return constant && constant->is_all(value);
}

Term group_norm(Builder& b, const NodeView& node, const Dim& groups, const Dim& gains) {
  const Term x = image_of(b, node);
  const Dims shape = x.dims();
  require(groups > 0 && shape[1] % groups == 0, "{} channels do not make {} groups",
          shape[1].example(), groups.example());
  const Term rows =
      x.reshape({shape[0], groups, graph::product(std::span(shape).subspan(1)) / groups});
  const Term gain = by_channel(x, node, 1, gains);
  const Term bias = by_channel(x, node, 2, gains);
  const Term normal =
      x.with(normalized(b, {node.real("epsilon", 1e-5F)}, rows, 2, x.with(1), x.with(0)))
          .reshape(shape);
  // PyTorch exports a GroupNorm as an InstanceNormalization with such a gain and bias.
  if (is_all(b, node.input(1), 1) && is_all(b, node.input(2), 0)) return normal;
  return normal * gain + bias;
}

Term lp_norm(Term given, const NodeView& node) {
  const std::int64_t p = node.integer("p", 2);
  require(p == 1 || p == 2, "p is {}, but must be 1 or 2", p);
  const int axis = normalize_axis(node.integer("axis", -1), given.rank());
  const Term x = given.swap(axis, given.rank() - 1);
  const Term norm = p == 1 ? x.apply(kAbs).sum() : (x * x).sum().apply(kSqrt);
  return (x / norm.equals(0).choose(x.with(1), norm)).swap(axis, given.rank() - 1);
}

Results local_response_norm(Builder& b, const NodeView& node) {
  const Term x = image_of(b, node);
  const std::int64_t size = node.integer("size");
  require(size > 0, "size is {}, but must be positive", size);
  const graph::Pool across_channels{{{size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0, size / 2, 0}},
                                    Reduction::kSum};
  const Term sums = x.with(b.add(across_channels, {(x * x).merged_from(2).widened(1)}));
  const Term base =
      sums.reshape(x.dims()) * (node.real("alpha", 1e-4F) / static_cast<double>(size)) +
      node.real("bias", 1);
  return {x / base.apply(kPow, node.real("beta", 0.75F))};
}

}  // namespace

NormStatistics statistics_of(Term x, const graph::Norm& op, int axis) {
  Dims shape = x.dims();
  std::fill(shape.begin() + axis, shape.end(), 1);
  const Term rows = x.merged_from(axis).cast(DType::kF32);
  const Term centred = op.centred ? rows - rows.mean() : rows;
  const Term deviation = ((centred * centred).mean() + op.epsilon).apply(kSqrt);
  return {op.centred ? rows.mean().reshape(shape) : rows.with(0).expand(shape),
          (rows.with(1) / deviation).reshape(shape)};
}

void add_norm_converters(Converters& table) {
  table.insert({
      {"LayerNormalization", layer_norm},
      {"RMSNormalization", rms_norm},
      {"SimplifiedLayerNormalization", rms_norm},
      {"BatchNormalization", batch_norm},
      {"LpNormalization", formula(lp_norm)},
      {"LRN", local_response_norm},
  });
  table["InstanceNormalization"] = [](Builder& b, const NodeView& node) -> Results {
    const Dim channels = image_of(b, node).dims()[1];
    return {group_norm(b, node, channels, channels)};
  };
  table["GroupNormalization"] = [](Builder& b, const NodeView& node) -> Results {
    const Dim groups = node.integer("num_groups");
    return {group_norm(b, node, groups, node.opset() < 21 ? groups : image_of(b, node).dims()[1])};
  };
}

}  // namespace tw::onnx
