#include "graph/types.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "support/error.h"
#include "support/shown.h"

namespace tw::graph {
namespace {

using Operands = std::span<const TensorType>;

void expect_count(Operands in, std::size_t count) {
  require(in.size() == count, "needs {} operands, but has {}", count, in.size());
}

void expect_same_dtype(Operands in) {
  for (const TensorType& type : in) {
    require(type.dtype == in[0].dtype, "operands of types {} and {} do not mix", shown(in[0]),
            shown(type));
  }
}

void expect_float(const TensorType& type) {
  require(is_float(type.dtype), "needs floating-point data, but has {}", shown(type));
}

const TensorType& only_rows(Operands in) {
  expect_count(in, 1);
  require(in[0].rank() >= 1, "needs at least one axis");
  return in[0];
}

TensorType infer(const Pointwise& op, Operands in) {
  expect_count(in, arity(op.function));
  const bool selects = op.function == Function::kWhere;
  require(!selects || in[0].dtype == DType::kBool, "the condition is {}, not bool", shown(in[0]));
  if (op.function != Function::kPow) expect_same_dtype(in.subspan(selects ? 1 : 0));
  TensorType result{yields_bool(op.function) ? DType::kBool : in[selects ? 1 : 0].dtype, {}};
  for (const TensorType& type : in) result.shape = broadcast(result.shape, type.shape);
  return result;
}

TensorType infer(const Cast& op, Operands in) {
  expect_count(in, 1);
  return {op.to, in[0].shape};
}

TensorType infer(const Reshape& op, Operands in) {
  expect_count(in, 1);
  require(element_count(op.shape) == in[0].count(), "cannot reshape {} to {}", shown(in[0].shape),
          shown(op.shape));
  return {in[0].dtype, op.shape};
}

TensorType infer(const Strided& op, Operands in) {
  expect_count(in, 1);
  require(stays_within(op, in[0].count()), "reads outside its operand {}", shown(in[0]));
  return {in[0].dtype, op.shape};
}

TensorType infer(const Concat& op, Operands in) {
  require(!in.empty() && op.axis >= 0 && op.axis < in[0].rank(), "has no axis {}", op.axis);
  expect_same_dtype(in);
  TensorType result = in[0];
  for (const TensorType& type : in.subspan(1)) {
    Shape aligned = type.shape;
    if (type.rank() == result.rank()) aligned[op.axis] = result.shape[op.axis];
    require(aligned == result.shape, "cannot join {} and {} along axis {}", shown(in[0].shape),
            shown(type.shape), op.axis);
    result.shape[op.axis] += type.shape[op.axis];
  }
  return result;
}

TensorType infer(const Gather& op, Operands in) {
  expect_count(in, 2);
  const Shape& data = in[0].shape;
  const Shape& indices = in[1].shape;
  require(in[1].dtype == DType::kI64 || in[1].dtype == DType::kI32,
          "the indices are {}, not int32 or int64", shown(in[1]));
  require(op.axis >= 0 && op.axis < in[0].rank(), "{} has no axis {}", shown(data), op.axis);
  Shape shape = indices;
  bool suits = true;
  if (op.form == Gather::Form::kSlices) {
    shape.insert(shape.begin(), data.begin(), data.begin() + op.axis);
    shape.insert(shape.end(), data.begin() + op.axis + 1, data.end());
  } else if (op.form == Gather::Form::kElements) {
    suits = indices.size() == data.size();
    for (int axis = 0; suits && axis < in[0].rank(); ++axis) {
      suits = axis == op.axis || indices[axis] <= data[axis];
    }
  } else {
    suits = op.axis < in[1].rank() && indices.back() >= 1 &&
            op.axis + indices.back() <= in[0].rank() &&
            std::equal(data.begin(), data.begin() + op.axis, indices.begin());
    if (suits) {
      shape.pop_back();
      shape.insert(shape.end(), data.begin() + op.axis + indices.back(), data.end());
    }
  }
  require(suits, "indices {} do not suit data {}", shown(indices), shown(data));
  require(in[0].count() > 0 || element_count(shape) == 0,
          "every index is out of range for an empty axis");
  return {in[0].dtype, shape};
}

TensorType infer(const Patches& op, Operands in) {
  expect_count(in, 1);
  const std::size_t axes = op.kernel.size();
  require(in[0].shape.size() == axes + 2 && op.strides.size() == axes &&
              op.dilations.size() == axes && op.pads.size() == 2 * axes,
          "a kernel of {} does not suit input {}", shown(op.kernel), shown(in[0].shape));
  const auto within = [](const Shape& values, std::int64_t lowest) {
    return std::ranges::all_of(values, [=](auto v) { return v >= lowest && v <= kMaxElements; });
  };
  require(within(op.kernel, 1) && within(op.strides, 1) && within(op.dilations, 1) &&
              within(op.pads, 0),
          "a kernel size, stride, dilation or pad is out of range");
  Shape shape{in[0].shape[0]};
  for (std::size_t i = 0; i < axes; ++i) {
    const std::int64_t padded = in[0].shape[2 + i] + op.pads[i] + op.pads[axes + i];
    const std::int64_t span = (op.kernel[i] - 1) * op.dilations[i] + 1;
    require(span <= padded, "a kernel of {} is larger than input {}", shown(op.kernel),
            shown(in[0].shape));
    shape.push_back((padded - span) / op.strides[i] + 1);
  }
  shape.push_back(in[0].shape[1] * element_count(op.kernel));
  return {in[0].dtype, shape};
}

TensorType infer(const MatMul& /*op*/, Operands in) {
  expect_count(in, 2);
  expect_same_dtype(in);
  expect_float(in[0]);
  return {in[0].dtype, product_shape(in[0].shape, in[1].shape)};
}

TensorType infer(const Reduce& /*op*/, Operands in) {
  TensorType result = only_rows(in);
  result.shape.back() = 1;
  return result;
}

TensorType infer(const CumSum& /*op*/, Operands in) { return only_rows(in); }

TensorType infer(const Softmax& /*op*/, Operands in) {
  expect_float(only_rows(in));
  return in[0];
}

TensorType infer(const Norm& /*op*/, Operands in) {
  expect_count(in, 3);
  expect_same_dtype(in);
  expect_float(only_rows(in.first(1)));
  const Shape row{in[0].shape.back()};
  require(in[1].shape == row && in[2].shape == row, "gain and bias must be {}", shown(row));
  return in[0];
}

/// The shape that keys or values would have if each query head had its own.
Shape for_each_query_head(Shape stack, const Shape& queries, std::int64_t group) {
  if (group == 1) return stack;
  require(group > 1 && group <= kMaxElements && stack.size() >= 3 && queries.size() >= 3 &&
              stack.end()[-3] * group == queries.end()[-3],
          "queries {} cannot share the heads of {} in groups of {}", shown(queries), shown(stack),
          group);
  stack.end()[-3] *= group;
  return stack;
}

TensorType infer(const Attention& op, Operands in) {
  require(in.size() >= 3 && in.size() <= 5, "needs 3 to 5 operands, but has {}", in.size());
  expect_same_dtype(in.first(std::min<std::size_t>(in.size(), Attention::kKeep)));
  expect_float(in[0]);
  require(in.size() < 5 || in.back().dtype == DType::kBool, "what it keeps is not bool");
  const Shape scores =
      product_shape(in[0].shape, for_each_query_head(in[1].shape, in[0].shape, op.group));
  for (const TensorType& mask : in.subspan(Attention::kMask)) {
    require(broadcast(scores, mask.shape) == scores, "the mask is larger than the scores, {}",
            shown(scores));
  }
  const auto within = [](std::int64_t keys) {
    return keys >= Attention::kAllKeys && keys <= kMaxElements;
  };
  require(op.past >= 0 && within(op.past) && within(op.before) && within(op.after),
          "its window is out of range");
  return {in[0].dtype,
          product_shape(scores, for_each_query_head(in[2].shape, in[0].shape, op.group))};
}

TensorType infer(const Conv& op, Operands in) {
  require(in.size() == 2 || in.size() == 3, "needs 2 or 3 operands, but has {}", in.size());
  expect_same_dtype(in);
  expect_float(in[0]);
  const Shape& weights = in[1].shape;
  TensorType result = infer(op.window, in.first(1));
  require(in[1].rank() == in[0].rank() &&
              Shape(weights.begin() + 2, weights.end()) == op.window.kernel && op.groups > 0 &&
              op.groups <= kMaxElements && weights[0] % op.groups == 0 &&
              weights[1] * op.groups == in[0].shape[1],
          "weights {} in {} groups do not suit input {}", shown(weights), op.groups,
          shown(in[0].shape));
  require(in.size() == 2 || in[2].shape == Shape{weights[0]},
          "a bias of {} does not suit {} filters", shown(in.back().shape), weights[0]);
  result.shape.pop_back();
  result.shape.insert(result.shape.begin() + 1, weights[0]);
  return result;
}

TensorType infer(const Rotary& /*op*/, Operands in) {
  expect_count(in, 3);
  expect_same_dtype(in);
  expect_float(only_rows(in.first(1)));
  Shape angles = in[0].shape;
  angles.back() = only_rows(in.subspan(1, 1)).shape.back();
  require(in[1] == in[2] && 2 * angles.back() <= in[0].shape.back() &&
              broadcast(angles, in[1].shape) == angles,
          "cosines {} and sines {} do not suit {}", shown(in[1].shape), shown(in[2].shape),
          shown(in[0].shape));
  return in[0];
}

TensorType infer(const Generate& op, Operands in) {
  expect_count(in, 0);
  const bool suits =
      op.rule == Generate::Rule::kListed  ? std::ssize(op.numbers) == element_count(op.shape)
      : op.rule == Generate::Rule::kRange ? op.numbers.size() == 2 && op.shape.size() == 1
                                          : op.numbers.size() == 1 && op.shape.size() == 2;
  require(suits, "{} numbers do not make a tensor of {}", op.numbers.size(), shown(op.shape));
  return {op.dtype, op.shape};
}

TensorType infer(const Scatter& op, Operands in) {
  expect_count(in, 3);
  const TensorType slices = infer(op.places, in.first(2));
  require(in[2] == slices, "the updates are {}, but the indices need {}", shown(in[2]),
          shown(slices));
  return in[0];
}

TensorType infer(const Sort& op, Operands in) {
  Shape shape = only_rows(in).shape;
  require(op.count >= 0 && op.count <= shape.back(), "it cannot take {} of {} values", op.count,
          shape.back());
  shape.back() = op.count;
  return {DType::kI64, shape};
}

TensorType infer(const Pool& op, Operands in) {
  TensorType result = infer(op.window, in);
  expect_float(result);
  require(op.reduction != Reduction::kMean, "a pool has no mean");
  result.shape.pop_back();
  result.shape.insert(result.shape.begin() + 1, in[0].shape[1]);
  return result;
}

TensorType infer(const Overwrite& op, Operands in) {
  expect_count(in, 3);
  require(op.axis > 0, "it cannot write along the batch axis");
  infer(Concat{op.axis}, in.first(2));
  require(in[1].shape[op.axis] <= in[0].shape[op.axis], "{} does not fit a cache of {}",
          shown(in[1].shape), shown(in[0].shape));
  require(in[2] == TensorType{DType::kI64, {in[0].shape[0]}},
          "the starts are {}, but must be one int64 for each of {} sequences", shown(in[2]),
          in[0].shape[0]);
  return in[0];
}

TensorType infer(const QuantizedMatMul& op, Operands in) {
  using enum QuantizedMatMul::Operand;
  require(in.size() == 3 || in.size() == 4, "needs 3 or 4 operands, but has {}", in.size());
  require((op.bits == 2 || op.bits == 4 || op.bits == 8) && op.block >= 16 &&
              op.block <= kMaxElements && (op.block & (op.block - 1)) == 0,
          "codes of {} bits in blocks of {} are not supported", op.bits, op.block);
  TensorType result = in[kLeft];
  expect_float(result);
  require(result.rank() >= 2 && in[kCodes].rank() == 2, "it needs matrices");
  const std::int64_t columns = in[kCodes].shape[0];
  const std::int64_t blocks = ceil_div(std::exchange(result.shape.back(), columns), op.block);
  const auto packed = [&](std::int64_t count) {
    return TensorType{DType::kU8, {columns, ceil_div(count * op.bits, 8)}};
  };
  const TensorType scales{result.dtype, {columns, blocks}};
  require(in[kCodes] == packed(blocks * op.block) && in[kScales] == scales &&
              (in.size() == 3 || in[kZeros] == scales || in[kZeros] == packed(blocks)),
          "its codes, scales or zero points do not suit {} in blocks of {}", shown(in[kLeft]),
          op.block);
  return result;
}

TensorType infer(const IntegerMatMul& op, Operands in) {
  using enum IntegerMatMul::Operand;
  expect_count(in, 5);
  require((in[kRight].dtype == DType::kI8 || in[kRight].dtype == DType::kU8) &&
              (op.result == DType::kI32 || op.result == DType::kF32),
          "needs bytes, but has {}", shown(in[kRight]));
  for (const int operand : {kLeft, kScale, kLowest, kZeros}) {
    const Shape& whole = in[operand == kZeros ? kRight : kLeft].shape;
    require(in[operand].dtype == DType::kF32 && broadcast(whole, in[operand].shape) == whole,
            "a scale or zero point of {} does not suit {}", shown(in[operand]), shown(whole));
  }
  return {op.result, product_shape(in[kLeft].shape, in[kRight].shape)};
}

TensorType infer(const ByteRange& /*op*/, Operands in) {
  expect_count(in, 1);
  require(in[0].dtype == DType::kF32, "needs float32, but has {}", shown(in[0]));
  return {DType::kF32, {2}};
}

TensorType infer(const CachedAttention& op, Operands in) {
  if (op.has_sinks) {
    require(in.size() > 3 && in[0].rank() == 3 && in.back().shape == Shape{in[0].shape[1]},
            "needs a sink for each head");
    in = in.first(in.size() - 1);
  }
  require(in.size() == 3 || in.size() == 4, "needs 3 or 4 operands, but has {}", in.size());
  expect_same_dtype(in.first(3));
  expect_float(in[0]);
  const Shape& q = in[0].shape;
  const Shape& k = in[1].shape;
  const Shape& v = in[2].shape;
  require(op.layer >= 0 && q.size() == 3 && k.size() == 3 && v.size() == 3 && k[1] > 0 &&
              q[1] % k[1] == 0 && k == Shape{q[0], k[1], q[2]} && v == Shape{q[0], k[1], v[2]} &&
              (in.size() == 3 || in[3] == TensorType{DType::kI64, {q[0]}} ||
               in[3] == TensorType{DType::kI64, {q[0], 2}}),
          "queries {} do not suit keys {} and values {}", shown(q), shown(k), shown(v));
  return {in[0].dtype, {q[0], q[1], v[2]}};
}

TensorType infer(const PackedAttention& /*op*/, Operands in) {
  require(in.size() == 3 || in.size() == 4, "needs 3 or 4 operands, but has {}", in.size());
  expect_same_dtype(in);
  expect_float(in[0]);
  require(in[0].rank() == 3 && in[1] == in[0] && in[2] == in[0],
          "queries {} do not suit keys {} and values {}", shown(in[0]), shown(in[1]), shown(in[2]));
  require(in.size() == 3 ||
              (in[3].rank() == 2 && in[3].shape[0] == in[0].shape[1] && in[3].shape[1] % 2 == 1),
          "the bias {} is not [heads, 2n - 1]", shown(in.back()));
  return in[0];
}

TensorType infer(const IntegerConv& op, Operands in) {
  using enum IntegerConv::Operand;
  require(in.size() == 5 || in.size() == 7, "needs 5 or 7 operands, but has {}", in.size());
  require(in[kBytes].dtype == DType::kI8 || in[kBytes].dtype == DType::kU8,
          "needs bytes, but has {}", shown(in[kBytes]));
  const Shape shape = infer(op.conv, {{in[kImage], {DType::kF32, in[kBytes].shape}}}).shape;
  for (std::size_t i = kScale; i < in.size(); ++i) {
    const TensorType wanted{DType::kF32, i == kZeros || i == kScales ? Shape{shape[1]} : Shape()};
    require(i == kBytes || in[i] == wanted, "a scale or zero point is {}, but must be {}",
            shown(in[i]), shown(wanted));
  }
  return {op.result, shape};
}

TensorType infer(const Resample& op, Operands in) {
  TensorType result = only_rows(in);
  require(op.axis >= 0 && op.axis < result.rank() && result.shape[op.axis] > 0 && op.size >= 0 &&
              (op.scale > 0 || (op.numerator > 0 && op.denominator > 0)),
          "axis {} of {} cannot take a size of {}", op.axis, shown(result.shape), op.size);
  if (op.filter != Resample::Filter::kNearest) expect_float(result);
  result.shape[op.axis] = op.size;
  return result;
}

TensorType infer(const Recurrent& op, Operands in) {
  using enum Recurrent::Operand;
  expect_count(in, kLengths + (op.has_lengths ? 1 : 0) + (op.has_peepholes ? 1 : 0));
  expect_same_dtype(in.first(kLengths));
  expect_float(in[0]);
  const Shape& x = in[kInput].shape;
  require(x.size() == 3, "its input must have rank 3");
  const std::int64_t hidden = x[2] / op.gates();
  const Shape state{x[1], op.states() * hidden};
  require(in[kWeights].shape == Shape{hidden, op.gates() * hidden} &&
              in[kBias].shape == Shape{x[2]} && in[kFirstState].shape == state &&
              (!op.has_lengths || in[kLengths] == TensorType{DType::kI64, {x[1]}}) &&
              (!op.has_peepholes || in.back() == TensorType{in[0].dtype, {3 * hidden}}),
          "its weights, its state or its lengths do not suit an input of {}", shown(x));
  return {in[0].dtype, {x[0], state[0], state[1]}};
}

TensorType infer(const Route& op, Operands in) {
  const TensorType& scores = only_rows(in);
  expect_float(scores);
  require(scores.rank() == 2 && op.count >= 1 && op.count <= scores.shape[1],
          "cannot choose {} experts by scores of {}", op.count, shown(scores.shape));
  return scores;
}

TensorType infer(const Experts& op, Operands in) {
  using enum Experts::Operand;
  expect_count(in, kUp + op.matrices() * (op.parts_of(kUp).size() + (op.has_biases ? 1 : 0)));
  expect_float(in[kRows]);
  require(in[kRows].rank() == 2 && in[kUp].rank() == 3,
          "needs rows and a stack of matrices, but has {} and {}", shown(in[kRows].shape),
          shown(in[kUp].shape));
  const std::int64_t width = in[kRows].shape[1];
  const std::int64_t experts = in[kUp].shape[0];
  const std::int64_t sides = op.has_gate_in_up() ? 2 : 1;
  const std::int64_t hidden = in[kUp].shape[1] / sides;
  const auto expect = [&](int operand, const Shape& shape) {
    const TensorType wanted{in[kRows].dtype, shape};
    require(in[operand] == wanted, "an operand is {}, but must be {}", shown(in[operand]),
            shown(wanted));
  };
  expect(kShares, {in[kRows].shape[0], experts});
  for (int index = Experts::kUp; index < Experts::kUp + op.matrices(); ++index) {
    const auto matrix = static_cast<Experts::Operand>(index);
    const std::int64_t outputs = matrix == kDown ? width : sides * hidden;
    const std::int64_t inputs = matrix == kDown ? hidden : width;
    if (op.has_biases) expect(op.bias_of(matrix), {experts, outputs});
    if (op.bits == 0) {
      expect(matrix, {experts, outputs, inputs});
      continue;
    }
    std::vector<TensorType> of_one{{in[kRows].dtype, {1, inputs}}};
    for (const int part : op.parts_of(matrix)) {
      const Shape& shape = in[part].shape;
      require(shape.size() == 3 && shape[0] == experts && shape[1] == outputs,
              "an operand is {}, but must have {} experts of {} outputs", shown(shape), experts,
              outputs);
      of_one.push_back({in[part].dtype, {outputs, shape[2]}});
    }
    infer(op.coding(), of_one);
  }
  require(op.count >= 1 && op.count <= experts && op.sharpness != 0,
          "cannot take {} of {} experts, with a sharpness of {}", op.count, experts, op.sharpness);
  return in[kRows];
}

TensorType infer(const CausalConv& op, Operands in) {
  expect_count(in, 2);
  expect_same_dtype(in);
  require(op.state >= 0 && in[0].rank() == 2 && in[1].rank() == 2 && in[1].shape[0] >= 1 &&
              in[0].shape[1] == in[1].shape[1],
          "taps {} do not suit rows {}", shown(in[1]), shown(in[0]));
  return in[0];
}

TensorType infer(const LinearAttention& op, Operands in) {
  using enum LinearAttention::Operand;
  require(in.size() == 4 || in.size() == 5, "needs 4 or 5 operands, but has {}", in.size());
  expect_same_dtype(in);
  const Shape& k = in[kKey].shape;
  const Shape& v = in[kValue].shape;
  require(op.state >= 0 && k.size() == 3 && v.size() == 3 && in[kQuery].shape == k &&
              k[0] == v[0] && k[1] > 0 && v[1] % k[1] == 0 &&
              in[kDecay].shape == Shape{v[0], v[1]} && in.back() == in[kDecay],
          "keys {} do not suit values {} and decays {}", shown(k), shown(v), shown(in[kDecay]));
  return in[kValue];
}

std::vector<TensorType> infer_repeat(const Repeat& op, Operands in) {
  const Graph& body = *op.body;
  const int inputs = static_cast<int>(body.inputs.size());
  expect_count(in, op.operand(inputs, 0));
  for (int input = 0; input < inputs; ++input) {
    for (int iteration = 0; iteration < op.count; ++iteration) {
      require(in[op.operand(input, iteration)] == body.type(body.inputs[input]),
              "input {} of the body changes type in iteration {}", input, iteration);
    }
  }
  std::vector<TensorType> results;
  for (const Output& output : body.outputs) results.push_back(body.type(output.value));
  require(std::ssize(results) >= op.carried &&
              std::equal(in.begin(), in.begin() + op.carried, results.begin()),
          "a carried value changes type");
  return results;
}

}  // namespace

Shape product_shape(const Shape& left, const Shape& right) {
  require(left.size() >= 2 && right.size() >= 2 && left.back() == right[right.size() - 2],
          "cannot multiply {} by {}", shown(left), shown(right));
  Shape shape = broadcast({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  shape.push_back(left[left.size() - 2]);
  shape.push_back(right.back());
  return shape;
}

std::vector<TensorType> result_types(const Op& op, Operands operands) {
  return std::visit(
      [&]<class Kind>(const Kind& kind) -> std::vector<TensorType> {
        if constexpr (std::is_same_v<Kind, Repeat>) {
          return infer_repeat(kind, operands);
        } else {
          const TensorType result = infer(kind, operands);
          element_count(result.shape);  // Refuses a result past the size limit.
          return {result};
        }
      },
      op);
}

}  // namespace tw::graph
