#include "tiled/open_product.h"

#include "graph/types.h"

namespace tw::tiled {
namespace {

/// A longer epilogue saves little more, and keeps more operands alive.
constexpr std::size_t kMostSteps = 6;

}  // namespace

OpenProduct::OpenProduct(View left, View right, graph::Origin origin)
    : left_(std::move(left)),
      right_(std::move(right)),
      origin_(std::move(origin)),
      shape_(graph::product_shape(left_.shape(), std::get<View>(right_).shape())) {}

OpenProduct::OpenProduct(View left, Weight right, graph::Origin origin,
                         std::optional<std::array<View, 2>> rounding)
    : left_(std::move(left)),
      right_(std::move(right)),
      origin_(std::move(origin)),
      shape_(left_.shape()),
      rounding_(std::move(rounding)) {
  shape_.back() = std::get<Weight>(right_).parts[0].extent(rounding_ ? 1 : 0);
}

OpenProduct::OpenProduct(View image, Convolution convolution, Shape shape, graph::Origin origin)
    : left_(std::move(image)),
      right_(std::move(convolution)),
      origin_(std::move(origin)),
      shape_(std::move(shape)) {}

bool OpenProduct::is_flat() const {
  const View* right = std::get_if<View>(&right_);
  return right == nullptr || right->count() == right->extent(-2) * right->extent(-1);
}

Shape OpenProduct::stack() const {
  const std::int64_t columns = convolves() ? shape_[1] : shape_.back();
  return is_flat() ? Shape{element_count(shape_) / columns, columns} : shape_;
}

bool OpenProduct::try_reshape(const Shape& shape) {
  if (!is_flat() || convolves() || shape.empty() || shape.back() != shape_.back()) return false;
  shape_ = shape;
  return true;
}

bool OpenProduct::try_apply(Expression::Step step) {
  if (epilogue_.steps.size() == kMostSteps) return false;
  for (Expression::Argument& argument : step.arguments) {
    View* view = std::get_if<View>(&argument);
    if (view == nullptr) continue;
    const View spread =
        convolves() ? channels_last(view->broadcast(shape_)) : view->broadcast(shape_);
    const auto rows = is_flat() ? spread.reshaped(stack()) : spread;
    if (!rows || (!rows->has_dense_rows() && rows->stride(-1) != 0)) return false;
    *view = *rows;
  }
  epilogue_.steps.push_back(std::move(step));
  return true;
}

View OpenProduct::emit(Emitter& emitter) const {
  emitter.set_origin(origin_);
  const std::int64_t inner = left_.extent(-1);
  const Shape shape = stack();
  const auto floats = [&](const View& view) { return emitter.as(DType::kF32, view); };
  Expression epilogue = epilogue_;
  for (Expression::Step& step : epilogue.steps) {
    for (Expression::Argument& argument : step.arguments) {
      if (View* view = std::get_if<View>(&argument)) *view = floats(*view);
    }
  }
  if (convolves())
    return emit_convolution(emitter, std::get<Convolution>(right_), left_, shape_, epilogue);
  Product product{
      is_flat() ? emitter.reshaped(floats(left_), {shape[0], inner}) : floats(left_).over(shape),
      {},
      std::move(epilogue)};
  product.rounding = rounding_;
  if (const View* given = std::get_if<View>(&right_)) {
    const View right =
        is_flat() ? given->reshaped({inner, shape.back()}).value() : given->over(shape);
    if (is_flat() && emitter.is_constant(right)) {
      product.right = Product::Columns{emitter.pack({{right}})};
    } else {
      product.right = floats(right);
    }
  } else {
    product.right = Product::Columns{emitter.pack(std::get<Weight>(right_))};
  }
  const View out = emitter.temporary({DType::kF32, shape});
  emitter.add(std::move(product), out);
  return out.reshaped(shape_).value();
}

}  // namespace tw::tiled
