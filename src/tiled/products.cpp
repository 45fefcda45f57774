// Matrix products.

#include "graph/types.h"
#include "tiled/operators.h"

namespace tw::tiled {
namespace {

/// All rows share one right operand, and so make one matrix.
OpenOperator open_flat(const View& left, std::int64_t columns,
                       std::function<Product::Right(Emitter&)> right,
                       std::optional<std::array<View, 2>> rounding, const Shape& shape) {
  return {dense(shape),
          {element_count(shape) / columns, columns},
          [left, right = std::move(right), rounding = std::move(rounding)](
              Emitter& emitter, Expression steps, const View& out) {
            const std::int64_t inner = left.extent(-1);
            emitter.add(Product{.left = emitter.reshaped(emitter.as(DType::kF32, left),
                                                         {out.extent(0), inner}),
                                .right = right(emitter),
                                .inner = inner,
                                .epilogue = std::move(steps),
                                .rounding = rounding},
                        out);
          }};
}

}  // namespace

OpenOperator open_product(const View& left, const View& right, const Shape& shape) {
  const Shape matrix{right.extent(-2), right.extent(-1)};
  if (right.count() == matrix[0] * matrix[1]) {
    auto prepare = [right = right.reshaped(matrix).value()](Emitter& emitter) -> Product::Right {
      if (emitter.is_constant(right)) return Product::Columns{emitter.pack({{right}})};
      return emitter.as(DType::kF32, right);
    };
    return open_flat(left, matrix[1], std::move(prepare), {}, shape);
  }
  return {dense(shape), shape, [left, right](Emitter& emitter, Expression steps, const View& out) {
            emitter.add(Product{emitter.as(DType::kF32, left).over(out.shape()),
                                emitter.as(DType::kF32, right.over(out.shape())), left.extent(-1),
                                std::move(steps)},
                        out);
          }};
}

OpenOperator open_product(const View& left, Weight right, const Shape& shape,
                          std::optional<std::array<View, 2>> rounding) {
  auto pack = [right = std::move(right)](Emitter& emitter) -> Product::Right {
    return Product::Columns{emitter.pack(right)};
  };
  return open_flat(left, shape.back(), std::move(pack), std::move(rounding), shape);
}

}  // namespace tw::tiled
