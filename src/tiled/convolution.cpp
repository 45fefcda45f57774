#include "tiled/convolution.h"

#include <algorithm>
#include <numeric>

namespace tw::tiled {
namespace {

Windows windows_for(const graph::Patches& window, const Shape& image, const Shape& result) {
  Windows windows;
  for (std::size_t i = 0, axes = window.kernel.size(); i < axes; ++i) {
    const std::size_t axis = Windows::kAxes - axes + i;
    windows.image[axis] = image[2 + i];
    windows.result[axis] = result[2 + i];
    windows.kernel[axis] = window.kernel[i];
    windows.strides[axis] = window.strides[i];
    windows.dilations[axis] = window.dilations[i];
    windows.pads[axis] = window.pads[i];
  }
  return windows;
}

/// [pixels, channels], with dense rows. Each channel is there `copies` times running.
View as_pixels(Emitter& emitter, const View& image, std::int64_t copies) {
  View last = channels_last(image);
  last.layout.shape.push_back(copies);
  last.layout.strides.push_back(0);
  const Shape shape{image.count() / image.extent(1), image.extent(1) * copies};
  const auto direct = last.reshaped(shape);
  if (direct && direct->has_dense_rows() && emitter.dtype(image) == DType::kF32) return *direct;
  return emitter.as_dense(DType::kF32, last).reshaped(shape).value();
}

Expression within_columns(Expression epilogue, const Box& box) {
  for (Expression::Step& step : epilogue.steps) {
    for (Expression::Argument& argument : step.arguments) {
      if (View* view = std::get_if<View>(&argument)) *view = view->within(box);
    }
  }
  return epilogue;
}

/// One product for each group.
void emit_groups(Emitter& emitter, const Convolution& op, const Windows& windows,
                 const View& pixels, const View& out, const Expression& epilogue) {
  const View& given = op.weights.value();
  const std::int64_t channels = given.extent(1);
  const std::int64_t filters = given.extent(0) / op.groups;
  const View all = emitter.reshaped(given, {given.extent(0), channels, windows.taps()});
  const bool is_plain = windows.taps() == 1 && windows.strides == Windows().strides &&
                        windows.image == windows.result;
  for (std::int64_t group = 0; group < op.groups; ++group) {
    const Box columns{{0, out.extent(0)}, {group * filters, filters}};
    Product product{pixels.within({{0, pixels.extent(0)}, {group * channels, channels}}),
                    {},
                    within_columns(epilogue, columns)};
    if (!is_plain) product.windows = windows;
    const View own = all.within({columns[1]}).permuted({2, 1, 0});
    const Shape matrix{product.inner(), filters};
    if (emitter.is_constant(own)) {
      product.right = Product::Columns{emitter.pack({{own.reshaped(matrix).value_or(own)}})};
    } else {
      product.right = emitter.reshaped(emitter.as(DType::kF32, own), matrix);
    }
    emitter.add(std::move(product), out.within(columns));
  }
}

}  // namespace

View channels_last(const View& image) {
  Shape order(image.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return image.permuted(order);
}

View emit_convolution(Emitter& emitter, const Convolution& op, const View& image,
                      const Shape& shape, const Expression& epilogue) {
  const Windows windows = windows_for(op.window, image.shape(), shape);
  const std::int64_t filters = shape[1];
  const bool by_channel = !op.weights || (op.groups > 1 && op.groups == image.extent(1));
  const View pixels = as_pixels(emitter, image, by_channel ? filters / image.extent(1) : 1);
  const View out = emitter.temporary({DType::kF32, {element_count(shape) / filters, filters}});
  if (by_channel) {
    Product::ByChannel right{op.reduction};
    if (op.weights)
      right.weights = emitter.as_dense(
          DType::kF32, emitter.reshaped(*op.weights, {filters, windows.taps()}).transposed());
    emitter.add(Product{.left = pixels, .right = right, .epilogue = epilogue, .windows = windows},
                out);
  } else {
    emit_groups(emitter, op, windows, pixels, out, epilogue);
  }
  View result{out.buffer, {shape, Shape(shape.size(), 1)}};
  std::int64_t stride = filters;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (axis != 1) result.layout.strides[axis] = std::exchange(stride, stride * shape[axis]);
  }
  return result;
}

}  // namespace tw::tiled
