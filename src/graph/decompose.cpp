#include "graph/decompose.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/experts.h"
#include "graph/recurrent.h"
#include "graph/resampling.h"
#include "graph/term.h"
#include "support/overloaded.h"

namespace tw::graph {
namespace {

using Values = std::vector<ValueId>;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Repeats each key or value head for the query heads that share it.
ValueId share_heads(Builder& b, ValueId x, std::int64_t group) {
  if (group == 1) return x;
  Dims shape = b.dims(x);
  const Dim heads = product(std::span(shape).first(shape.size() - 2));
  const Dim each = product(std::span(shape).last(2));
  shape.end()[-3] = shape.end()[-3] * group;
  return b.reshape(b.expand(b.reshape(x, {heads, 1, each}), {heads, group, each}), shape);
}

/// The same for keys that come transposed. It transposes last, which a target's attention may
/// absorb.
ValueId share_key_heads(Builder& b, ValueId keys, std::int64_t group) {
  if (group == 1) return keys;
  const int last = b.rank(keys) - 1;
  return b.swap_axes(share_heads(b, b.swap_axes(keys, last - 1, last), group), last - 1, last);
}

ValueId window_mask(Builder& b, const Attention& op, const Dim& past, ValueId scores) {
  const Dims all = b.dims(scores);
  const auto up_to = [&](const Dim& diagonal) {
    return b.generate(Generate::Rule::kTriangle, DType::kBool, {all.end()[-2], all.back()},
                      {diagonal});
  };
  ValueId mask = b.scalar(0, scores);
  if (op.after != Attention::kAllKeys)
    mask = b.apply(Function::kWhere, {up_to(past + op.after), mask, b.scalar(kHidden, scores)});
  if (op.before != Attention::kAllKeys) {
    mask =
        b.apply(Function::kWhere, {up_to(past - op.before - 1), b.scalar(kHidden, scores), mask});
  }
  return mask;
}

/// A query whose `bias` hides every key gets zeros in `rows`, where Softmax has given NaN.
ValueId without_hidden_queries(Builder& b, ValueId rows, ValueId bias) {
  const ValueId hidden =
      b.apply(Function::kEqual, {b.add(Reduce{Reduction::kMax}, {bias}), b.scalar(kHidden, bias)});
  const auto& known = b.graph().values[hidden].constant;
  if (known && std::ranges::count(known->span<std::uint8_t>(), 1) == 0) return rows;
  return b.apply(Function::kWhere, {hidden, b.scalar(0, rows), rows});
}

/// In float32 at least, since the squares would leave the range of float16.
ValueId spell_norm(Builder& b, const Norm& op, const Values& in) {
  using enum Function;
  const DType dtype = b.dtype(in[0]);
  const auto mean = [&](ValueId x) { return b.add(Reduce{Reduction::kMean}, {x}); };
  const auto wide = [&](ValueId x) { return is_half(dtype) ? b.cast(x, DType::kF32) : x; };
  ValueId x = wide(in[0]);
  if (op.centred) x = b.apply(kSub, {x, mean(x)});
  const ValueId variance = b.apply(kAdd, {mean(b.apply(kMul, {x, x})), b.scalar(op.epsilon, x)});
  const ValueId normal = b.apply(kDiv, {x, b.apply(kSqrt, {variance})});
  return b.cast(b.apply(kAdd, {b.apply(kMul, {normal, wide(in[1])}), wide(in[2])}), dtype);
}

ValueId spell_conv(Builder& b, const Conv& op, const Values& in) {
  const ValueId patches = b.add(op.window, {in[0]});
  const Dim filters = b.dims(in[1])[0];
  Dims result = b.dims(patches);  // [n, position..., filters]
  const Dim inner = result.back() / op.groups;
  const Dim rows = product(std::span(result).first(result.size() - 1));
  result.back() = filters;

  const ValueId left = b.swap_axes(b.reshape(patches, {rows, op.groups, inner}), 0, 1);
  const ValueId right =
      b.swap_axes(b.reshape(in[1], {op.groups, filters / op.groups, inner}), 1, 2);
  ValueId y = b.reshape(b.swap_axes(b.matmul(left, right), 0, 1), result);
  if (in.size() > 2) y = b.apply(Function::kAdd, {y, in[2]});
  return channels_second(b, y);
}

ValueId spell_pool(Builder& b, const Pool& op, ValueId x) {
  const ValueId windows =
      windows_of(b, x, op.window, op.reduction == Reduction::kMax ? kHidden : 0);
  Dims shape = b.dims(windows);
  shape.pop_back();
  return channels_second(b, b.reshape(b.add(Reduce{op.reduction}, {windows}), shape));
}

ValueId spell_rotary(Builder& b, const Rotary& op, const Values& in) {
  using enum Function;
  const ValueId x = in[0];
  const int last = b.rank(x) - 1;
  const Dim pairs = b.dims(in[1]).back();
  const std::int64_t step = op.interleaved ? 2 : 1;
  const ValueId first = b.slice(x, last, 0, pairs, step);
  const ValueId second = b.slice(x, last, op.interleaved ? 1 : pairs, pairs, step);
  const auto times = [&](ValueId a, ValueId c) { return b.apply(kMul, {a, c}); };
  Values parts{b.apply(kSub, {times(first, in[1]), times(second, in[2])}),
               b.apply(kAdd, {times(first, in[2]), times(second, in[1])})};
  if (op.interleaved) {
    Dims turned = b.dims(first);
    const Dims column{product(turned), 1};
    turned.back() = 2 * pairs;
    const ValueId mixed =
        b.add(Concat{1}, {b.reshape(parts[0], column), b.reshape(parts[1], column)});
    parts = {b.reshape(mixed, turned)};
  }
  parts.push_back(b.slice(x, last, 2 * pairs, b.dims(x).back() - 2 * pairs));
  return b.add(Concat{last}, parts);
}

/// Each entry of the cache takes the fresh one that falls on it, if any does.
ValueId spell_overwrite(Builder& b, const Overwrite& op, const Values& in) {
  using enum Function;
  const Dims shape = b.dims(in[0]);
  const Dim length = shape[op.axis];
  const auto number = [&](const Dim& size) {
    return b.generate(Generate::Rule::kListed, DType::kI64, {}, {size});
  };
  const auto range = [&](const Dim& count, const Dim& step) {
    return b.generate(Generate::Rule::kRange, DType::kI64, {count}, {0, step});
  };
  const Dim fresh = b.dims(in[1])[op.axis];
  const ValueId starts = b.reshape(in[2], {shape[0], 1, 1});
  ValueId places = b.apply(kSub, {range(length, 1), starts});
  if (op.wraps) places = b.apply(kMod, {places, number(length)});
  const ValueId nearest = b.apply(kMax, {b.apply(kMin, {places, number(fresh - 1)}), number(0)});

  // As tables of whole entries: [batch, runs, length, entry].
  const Dim runs = product(std::span(shape).subspan(1, op.axis - 1));
  const Dim entry = product(std::span(shape).subspan(op.axis + 1));
  const ValueId firsts = b.reshape(range(shape[0] * runs, fresh), {shape[0], runs, 1});
  const ValueId taken =
      b.add(Gather{Gather::Form::kSlices, 0},
            {b.reshape(in[1], {shape[0] * runs * fresh, entry}), b.apply(kAdd, {firsts, nearest})});
  const ValueId is_fresh = b.reshape(b.apply(kEqual, {places, nearest}), {shape[0], 1, length, 1});
  return b.reshape(b.apply(kWhere, {is_fresh, taken, b.reshape(in[0], b.dims(taken))}), shape);
}

/// Float32 holds the sums exactly as far as 2^24.
ValueId spell_integer_matmul(Builder& b, const IntegerMatMul& op, const Values& in) {
  using enum Function;
  using enum IntegerMatMul::Operand;
  const ValueId left = b.apply(kRoundToByte, {b.apply(kDiv, {in[kLeft], in[kScale]}), in[kLowest]});
  return b.cast(b.matmul(left, b.apply(kSub, {b.cast(in[kRight], DType::kF32), in[kZeros]})),
                op.result);
}

ValueId spell_integer_conv(Builder& b, const IntegerConv& op, const Values& in) {
  using enum IntegerConv::Operand;
  Term image = (Term(b, in[kImage]) / in[kScale]).apply(Function::kRoundToByte, in[kLowest]);
  const auto by_filter = [&](int operand) {
    return image.with(in[operand]).along(0, image.rank());
  };
  Term filters = image.with(in[kBytes]).cast(DType::kF32) - by_filter(kZeros);
  if (in.size() > kStep) {  // First, so that the sums stay in the range of float16.
    image = image * in[kStep];
    filters = filters * by_filter(kScales);
  }
  return b.cast(b.add(op.conv, {image, filters}), op.result);
}

ValueId spell_byte_range(Builder& b, ValueId x) {
  using enum Function;
  const ValueId zero = b.scalar(0, x);
  const auto largest = [&](ValueId y) {
    // Row by row first, since one long row might not fit a tile.
    if (b.rank(y) > 0) y = b.add(Reduce{Reduction::kMax}, {y});
    return b.apply(kMax,
                   {b.add(Reduce{Reduction::kMax}, {b.reshape(y, {product(b.dims(y))})}), zero});
  };
  const ValueId below = largest(b.apply(kNeg, {x}));
  const ValueId span = b.apply(kAdd, {largest(x), below});
  const ValueId scale = b.apply(kWhere, {b.apply(kEqual, {span, zero}), b.scalar(1, x),
                                         b.apply(kDiv, {span, b.scalar(255, x)})});
  return b.add(
      Concat{0},
      {scale, b.apply(kNeg, {b.apply(kRoundToByte, {b.apply(kDiv, {below, scale}), zero})})});
}

/// Bytes [..., n] as floats [..., n * 8 / bits].
ValueId unpacked(Builder& b, ValueId bytes, int bits) {
  const ValueId wide = b.cast(bytes, DType::kF32);
  if (bits == 8) return wide;
  std::vector<float> shifts;
  for (int bit = 0; bit < 8; bit += bits) shifts.push_back(std::ldexp(1.0F, -bit));
  Dims shape = b.dims(bytes);
  const ValueId shifted =
      b.apply(Function::kMul, {b.reshape(wide, {product(shape), 1}),
                               b.constant(Tensor::from({DType::kF32, {8 / bits}}, shifts))});
  shape.back() = shape.back() * (8 / bits);
  return b.reshape(
      b.apply(Function::kFmod, {b.apply(Function::kFloor, {shifted}), b.scalar(1 << bits, wide)}),
      shape);
}

}  // namespace

ValueId padded(Builder& b, ValueId x, int axis, const Dim& before, const Dim& after,
               ValueId value) {
  const auto strip = [&](const Dim& width) {
    Dims shape = b.dims(x);
    shape[axis] = width;
    return b.expand(value, shape);
  };
  return before == 0 && after == 0 ? x : b.add(Concat{axis}, {strip(before), x, strip(after)});
}

ValueId channels_second(Builder& b, ValueId x) {
  Shape order(b.rank(x));
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return b.transpose(x, order);
}

ValueId windows_of(Builder& b, ValueId x, Patches window, double fill) {
  const int axes = static_cast<int>(window.kernel.size());
  for (int i = 0; i < axes && fill != 0; ++i) {
    x = padded(b, x, 2 + i, std::exchange(window.pads[i], 0),
               std::exchange(window.pads[axes + i], 0), b.scalar(fill, x));
  }
  const ValueId patches = b.add(window, {x});
  Dims shape = b.dims(patches);
  shape.back() = b.dims(x)[1];
  shape.push_back(element_count(window.kernel));
  return b.reshape(patches, shape);
}

ValueId dequantized(Builder& b, const QuantizedMatMul& op, std::span<const ValueId> in,
                    const Dim& width) {
  Dims shape = b.dims(in[1]);
  const int last = b.rank(in[1]) - 1;
  const Dim blocks = shape.back();
  const Dim all_blocks = product(shape);
  const ValueId scales = b.reshape(b.cast(in[1], DType::kF32), {all_blocks, 1});
  ValueId zeros = b.scalar(1 << (op.bits - 1), scales);
  if (in.size() > 2) {
    zeros = is_float(b.dtype(in[2])) ? b.cast(in[2], DType::kF32)
                                     : b.slice(unpacked(b, in[2], op.bits), last, 0, blocks);
    zeros = b.reshape(zeros, {all_blocks, 1});
  }
  ValueId codes = unpacked(b, in[0], op.bits);
  shape.back() = blocks * op.block - b.dims(codes).back();  // The last block may be short.
  codes = b.add(Concat{last}, {codes, b.expand(b.scalar(0, codes), shape)});
  const ValueId steps = b.apply(Function::kSub, {b.reshape(codes, {all_blocks, op.block}), zeros});
  const ValueId rows = b.reshape(b.apply(Function::kMul, {steps, scales}), b.dims(codes));
  return b.cast(b.slice(rows, last, 0, width), b.dtype(in[1]));
}

AttentionStages spell_attention(Builder& b, const Attention& op, const Values& in,
                                const Dim& past) {
  using enum Function;
  using enum Attention::Operand;
  AttentionStages stages{};
  // A scale below 1 goes first, since it may be what keeps the product in range.
  const float first_scale = std::fabs(op.scale) < 1 ? op.scale : 1;
  const ValueId keys = share_key_heads(b, in[kKey], op.group);
  stages.scores = scaled(b, b.matmul(scaled(b, in[kQuery], first_scale), keys),
                         first_scale == 1 ? op.scale : 1);
  ValueId x = stages.scores;
  if (op.soft_cap > 0) x = scaled(b, b.apply(kTanh, {scaled(b, x, 1 / op.soft_cap)}), op.soft_cap);
  stages.capped = x;
  if (in.size() > kKeep) x = b.apply(kWhere, {in[kKeep], x, b.scalar(0, x)});

  std::optional<ValueId> bias;
  if (in.size() > kMask) bias = in[kMask];
  if (op.has_window()) {
    const ValueId window = window_mask(b, op, past, x);
    bias = bias ? b.apply(kAdd, {*bias, window}) : window;
  }
  stages.masked = bias ? b.apply(kAdd, {x, *bias}) : x;
  x = b.add(Softmax{}, {stages.masked});
  if (op.guarded) x = b.apply(kWhere, {b.apply(kIsNaN, {x}), b.scalar(0, x), x});
  stages.probabilities = x;
  stages.result = b.matmul(x, share_heads(b, in[kValue], op.group));
  if (bias && op.zeros_if_hidden) {
    stages.result = without_hidden_queries(b, stages.result, *bias);
    stages.probabilities = without_hidden_queries(b, stages.probabilities, *bias);
  }
  return stages;
}

std::optional<ValueId> decompose(Builder& b, const Op& op, const Values& in, const Dims& sizes) {
  using Result = std::optional<ValueId>;
  return match(
      op,
      [&](const Attention& o) -> Result {
        return spell_attention(b, o, in, sizes.empty() ? o.past : sizes[0]).result;
      },
      [&](const Norm& o) -> Result { return spell_norm(b, o, in); },
      [&](const Conv& o) -> Result { return spell_conv(b, o, in); },
      [&](const Pointwise& o) -> Result {
        if (o.function != Function::kSilu) return {};
        return b.apply(Function::kMul, {in[0], b.apply(Function::kSigmoid, in)});
      },
      [&](const Pool& o) -> Result { return spell_pool(b, o, in[0]); },
      [&](const Rotary& o) -> Result { return spell_rotary(b, o, in); },
      [&](const Overwrite& o) -> Result { return spell_overwrite(b, o, in); },
      [&](const QuantizedMatMul& o) -> Result {
        const ValueId rows = dequantized(b, o, std::span(in).subspan(1), b.dims(in[0]).back());
        return b.matmul(in[0], b.swap_axes(rows, 0, 1));
      },
      [&](const IntegerMatMul& o) -> Result { return spell_integer_matmul(b, o, in); },
      [&](const IntegerConv& o) -> Result { return spell_integer_conv(b, o, in); },
      [&](const Resample& o) -> Result {
        sizes.pinned();  // Its tables hold only for these.
        return spell_resample(b, o, in[0]);
      },
      [&](const Recurrent& o) -> Result { return spell_recurrent(b, o, in); },
      [&](const Route& o) -> Result { return spell_route(b, o, in[0]); },
      [&](const Experts& o) -> Result { return spell_experts(b, o, in); },
      [&](const ByteRange&) -> Result { return spell_byte_range(b, in[0]); },
      [](const OneOf<Cast, Reshape, Strided, Concat, Gather, Patches, MatMul, Reduce, CumSum,
                     Softmax, Repeat, Generate, Scatter, CachedAttention, PackedAttention, Sort,
                     CausalConv, LinearAttention> auto&) -> Result { return {}; });
}

}  // namespace tw::graph
