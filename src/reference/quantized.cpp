// Operators on bytes and codes.

#include <algorithm>
#include <cmath>

#include "reference/operators.h"
#include "support/parallel.h"

namespace tw::reference {

Tensor byte_range(const Tensor& x) {
  float least = 0;
  float most = 0;
  for (const float value : x.to<float>()) {
    least = value < least || std::isnan(value) ? value : least;
    most = value > most || std::isnan(value) ? value : most;
  }
  const float scale = least == most ? 1 : (most - least) / 255;
  return Tensor::from({DType::kF32, {2}},
                      std::vector{scale, -std::nearbyint(std::min(-least / scale, 255.0F))});
}

Tensor integer_matmul(std::span<const Tensor> in, const TensorType& type) {
  using enum graph::IntegerMatMul::Operand;
  const std::int64_t inner = in[kLeft].shape().back();
  const std::int64_t rows = type.shape.end()[-2];
  const std::int64_t columns = type.shape.back();
  const auto spread = [&](int operand, std::int64_t height, std::int64_t width) {
    Shape shape = type.shape;
    shape.end()[-2] = height;
    shape.back() = width;
    return broadcast_to(in[operand].shape(), shape);
  };
  const auto values = [&](int operand) {
    return read_strided(in[operand], spread(operand, rows, inner)).to<float>();
  };
  const std::vector<float> left = values(kLeft);
  const std::vector<float> scales = values(kScale);
  const std::vector<float> lowest = values(kLowest);
  const auto zeros = read_strided(in[kZeros], broadcast_to(in[kZeros].shape(), in[kRight].shape()))
                         .to<std::int64_t>();
  const auto right = in[kRight].to<std::int64_t>();
  const Strided stack = spread(kRight, inner, columns);

  std::vector<std::int64_t> sums(type.count());
  parallel_for(type.count() / columns, [&](std::int64_t row) {
    std::int64_t first = 0;
    for (std::int64_t axis = type.rank() - 3, matrix = row / rows; axis >= 0;
         matrix /= stack.shape[axis--])
      first += matrix % stack.shape[axis] * stack.strides[axis];
    for (std::int64_t k = 0; k < inner; ++k, first += columns) {
      const std::int64_t at = row * inner + k;
      const auto step = convert<std::int64_t>(
          std::min(std::max(lowest[at], std::nearbyint(left[at] / scales[at])), lowest[at] + 255));
      for (std::int64_t n = 0; n < columns; ++n)
        sums[row * columns + n] += step * (right[first + n] - zeros[first + n]);
    }
  });
  return Tensor::from(type, sums);
}

Tensor quantized_matmul(const graph::QuantizedMatMul& op, std::span<const Tensor> in) {
  using enum graph::QuantizedMatMul::Operand;
  const std::int64_t inner = in[kLeft].shape().back();
  const std::int64_t columns = in[kScales].shape()[0];
  const std::int64_t blocks = in[kScales].shape()[1];
  const auto code = [&](const Tensor& packed, std::int64_t row, std::int64_t i) -> double {
    const int byte = packed.span<std::uint8_t>()[row * packed.shape()[1] + i * op.bits / 8];
    return byte >> (i * op.bits % 8) & ((1 << op.bits) - 1);
  };
  const bool has_zeros = in.size() > kZeros;
  const bool has_float_zeros = has_zeros && is_float(in[kZeros].dtype());
  const auto scales = in[kScales].to<double>();
  const auto zeros = has_float_zeros ? in[kZeros].to<double>() : std::vector<double>();
  Tensor right({DType::kF32, {inner, columns}});
  const std::span<float> weights = right.mutable_span<float>();
  for (std::int64_t n = 0; n < columns; ++n) {
    for (std::int64_t k = 0; k < inner; ++k) {
      const std::int64_t block = k / op.block;
      const double zero = has_float_zeros ? zeros[n * blocks + block]
                          : has_zeros     ? code(in[kZeros], n, block)
                                          : 1 << (op.bits - 1);
      weights[k * columns + n] =
          static_cast<float>((code(in[kCodes], n, k) - zero) * scales[n * blocks + block]);
    }
  }
  return matmul(in[kLeft], right.cast(in[kLeft].dtype()));
}

/// Float64 holds the sums exactly.
Tensor integer_convolution(const graph::IntegerConv& op, std::span<const Tensor> in,
                           const TensorType& type) {
  using enum graph::IntegerConv::Operand;
  const float scale = in[kScale].span<float>()[0];
  const float lowest = in[kLowest].span<float>()[0];
  std::vector<float> steps = in[kImage].to<float>();
  for (float& x : steps) x = std::min(std::max(lowest, std::nearbyint(x / scale)), lowest + 255);
  const std::int64_t filters = type.shape[1];
  std::vector<float> weights = in[kBytes].to<float>();
  for (std::int64_t i = 0; i < std::ssize(weights); ++i)
    weights[i] -= in[kZeros].span<float>()[i / (std::ssize(weights) / filters)];
  Tensor sums = convolution(op.conv,
                            {{Tensor::from(in[kImage].type(), steps),
                              Tensor::from({DType::kF32, in[kBytes].shape()}, weights)}},
                            {DType::kF64, type.shape});
  const std::int64_t positions = type.count() / type.shape[0] / filters;
  for (std::int64_t i = 0; in.size() > kStep && i < sums.count(); ++i) {
    sums.mutable_span<double>()[i] *=
        double{in[kStep].span<float>()[0]} * in[kScales].span<float>()[i / positions % filters];
  }
  return sums.cast(type.dtype);
}

}  // namespace tw::reference
