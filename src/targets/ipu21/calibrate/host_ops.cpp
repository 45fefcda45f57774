#include "targets/ipu21/calibrate/host_ops.h"

#include <algorithm>

#include "graph/types.h"
#include "kernels/dense.h"
#include "support/arithmetic.h"
#include "support/parallel.h"
#include "support/strided.h"
#include "targets/ipu21/kernels/panels.h"

namespace tw::ipu::calibrate {
namespace {

/// Values for one thread at a time.
constexpr std::int64_t kChunk = 1 << 15;

std::int64_t width_of(const Shape& shape) { return shape.empty() ? 1 : shape.back(); }

Shape as_column(Shape shape) {
  shape.back() = 1;
  return shape;
}

/// A tensor, broadcast to the rows of a shape.
class Rows {
 public:
  Rows(const Tensor& x, const Shape& shape)
      : values_(x), one_per_row_(width_of(x.shape()) != width_of(shape)) {
    if (x.count() == width_of(x.shape())) return;
    const Shape wanted = one_per_row_ ? as_column(shape) : shape;
    values_ = read_strided(x, broadcast_to(x.shape(), wanted));
    pitch_ = width_of(wanted) * sizeof(float);
  }
  kernels::Input from(std::int64_t row) const {
    return {values_.span<std::byte>().data() + row * pitch_, pitch_, one_per_row_};
  }

 private:
  Tensor values_;
  bool one_per_row_;
  std::int64_t pitch_ = 0;
};

kernels::Output rows_from(Tensor& x, std::int64_t row) {
  const auto pitch = static_cast<std::int64_t>(width_of(x.shape()) * sizeof(float));
  return {x.mutable_span<std::byte>().data() + row * pitch, pitch};
}

/// Calls `work(extent, first row)` on blocks of the rows of `shape`.
template <class Work>
void for_row_blocks(const Shape& shape, Work work) {
  const std::int64_t width = width_of(shape);
  const std::int64_t rows = element_count(shape) / width;
  const std::int64_t block = ceil_div(kChunk, width);
  parallel_for(ceil_div(rows, block), [&](std::int64_t i) {
    work(kernels::Extent{DType::kF32, std::min(block, rows - i * block), width}, i * block);
  });
}

std::span<const float> chunk_of(const Tensor& x, std::int64_t i) {
  return x.span<float>().subspan(i * kChunk, std::min(kChunk, x.count() - i * kChunk));
}

}  // namespace

Tensor pointwise(Function function, std::span<const Tensor> operands, const Shape& shape) {
  std::vector<Rows> all;
  for (const Tensor& operand : operands) all.emplace_back(operand, shape);
  Tensor result({DType::kF32, shape});
  for_row_blocks(shape, [&](const kernels::Extent& extent, std::int64_t row) {
    std::vector<kernels::Input> in(all.size());
    std::ranges::transform(all, in.begin(), [&](const Rows& rows) { return rows.from(row); });
    kernels::pointwise(function, extent, in, rows_from(result, row));
  });
  return result;
}

Tensor matmul(const Tensor& left, const Tensor& right) {
  constexpr std::int64_t kColumnsAtOnce = 192;
  Tensor result({DType::kF32, graph::product_shape(left.shape(), right.shape())});
  const auto with_batch = [&](const Tensor& x) {
    Shape shape = result.shape();
    std::copy(x.shape().end() - 2, x.shape().end(), shape.end() - 2);
    return read_strided(x, broadcast_to(x.shape(), shape));
  };
  const std::int64_t inner = left.shape().back();
  const std::int64_t columns = right.shape().back();
  const Tensor a = with_batch(left);
  const Tensor b = right.count() == inner * columns ? right : with_batch(right);
  const std::int64_t batch = b.count() / inner / columns;
  const std::int64_t rows = a.count() / inner / batch;
  const std::int64_t blocks = ceil_div(columns, kColumnsAtOnce);
  parallel_for(batch * blocks, [&](std::int64_t i) {
    const std::int64_t matrix = i / blocks;
    const std::int64_t first = i % blocks * kColumnsAtOnce;
    kernels::linear(
        {.rows = rows,
         .inner = inner,
         .columns = std::min(kColumnsAtOnce, columns - first),
         .left = {&a.span<float>()[matrix * rows * inner], inner},
         .right = {&b.span<float>()[matrix * inner * columns + first], columns},
         .out = {&result.mutable_span<float>()[matrix * rows * columns + first], columns}});
  });
  return result;
}

Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, float epsilon) {
  const Shape row_shape{x.shape().back()};
  const Rows in(x, x.shape());
  const Rows gains(gain.reshaped({gain.count()}), row_shape);
  const Rows biases(bias.reshaped({bias.count()}), row_shape);
  Tensor result(x.type());
  for_row_blocks(x.shape(), [&](const kernels::Extent& extent, std::int64_t row) {
    kernels::layer_norm(extent, in.from(row), gains.from(0), biases.from(0), epsilon,
                        rows_from(result, row));
  });
  return result;
}

Tensor reduce(Reduction reduction, const Tensor& x) {
  const Rows in(x, x.shape());
  Tensor result({DType::kF32, as_column(x.shape())});
  const float scale = reduction == Reduction::kMean ? 1 / static_cast<float>(x.shape().back()) : 1;
  for_row_blocks(x.shape(), [&](const kernels::Extent& extent, std::int64_t row) {
    if (reduction == Reduction::kMax)
      return kernels::row_max(extent, in.from(row), rows_from(result, row));
    kernels::row_sum(extent, in.from(row), scale, rows_from(result, row));
  });
  return result;
}

Exponentials exponentials(const Tensor& x, float scale, const Tensor* mask, BadRows bad_rows) {
  const Rows in(x, x.shape());
  const Rows offsets(mask ? *mask : Tensor({DType::kF32, {1}}), x.shape());
  Exponentials result{Tensor(x.type()), Tensor({DType::kF32, as_column(x.shape())})};
  for_row_blocks(x.shape(), [&](const kernels::Extent& extent, std::int64_t row) {
    kernels::softmax(extent, in.from(row), offsets.from(row), scale, bad_rows,
                     rows_from(result.values, row), rows_from(result.sums, row));
  });
  return result;
}

Tensor normalize(const Tensor& x, const Tensor& sums) {
  const Rows in(x, x.shape());
  const Rows divisors(sums, x.shape());
  Tensor result(x.type());
  for_row_blocks(x.shape(), [&](const kernels::Extent& extent, std::int64_t row) {
    kernels::normalize(extent, in.from(row), divisors.from(row), rows_from(result, row));
  });
  return result;
}

float largest_magnitude(const Tensor& x) {
  std::vector<float> largest(ceil_div(x.count(), kChunk));
  parallel_for(std::ssize(largest),
               [&](std::int64_t i) { largest[i] = kernels::largest_magnitude(chunk_of(x, i)); });
  return std::ranges::max(largest);
}

Tensor rounded_to_fp8(const Tensor& x, int scale) {
  const auto values = kernels::f143_values(scale);
  Tensor result(x.type());
  parallel_for(ceil_div(x.count(), kChunk), [&](std::int64_t i) {
    std::vector<std::uint8_t> codes(chunk_of(x, i).size());
    kernels::encode_f143(chunk_of(x, i), scale, codes.data());
    std::ranges::transform(codes, &result.mutable_span<float>()[i * kChunk],
                           [&](std::uint8_t code) { return values[code]; });
  });
  return result;
}

}  // namespace tw::ipu::calibrate
