// Convolutions, pools and resampling. The results of the first two have their channels last in
// memory, so the next one reads them as they are.

#include <algorithm>
#include <numeric>

#include "graph/resampling.h"
#include "support/error.h"
#include "tiled/operators.h"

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

/// The order that makes [n, size..., c] of [n, c, size...].
Shape channels_last(std::size_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

/// [pixels, channels], with dense rows. Each channel is there `copies` times running.
View as_pixels(Emitter& emitter, const View& image, std::int64_t copies = 1) {
  View last = image.permuted(channels_last(image.rank()));
  last.layout.shape.push_back(copies);
  last.layout.strides.push_back(0);
  const Shape shape{image.count() / image.extent(1), image.extent(1) * copies};
  const auto direct = last.reshaped(shape);
  if (direct && direct->has_dense_rows() && emitter.dtype(image) == DType::kF32) return *direct;
  return emitter.as_dense(DType::kF32, last).reshaped(shape).value();
}

OpenOperator open_image(const Shape& shape, OpenOperator::Emit emit) {
  return {in_order(shape, channels_last(shape.size())),
          {element_count(shape) / shape[1], shape[1]},
          std::move(emit)};
}

Expression within_columns(Expression epilogue, const Box& box) {
  for (Expression::Step& step : epilogue.steps) {
    for (Expression::Argument& argument : step.arguments) {
      if (View* view = std::get_if<View>(&argument)) *view = view->within(box);
    }
  }
  return epilogue;
}

/// [filters, channels, kernel...] as [taps, channels, filters].
View by_tap(Emitter& emitter, const View& filters) {
  const std::int64_t taps = filters.count() / filters.extent(0) / filters.extent(1);
  return emitter.reshaped(filters, {filters.extent(0), filters.extent(1), taps})
      .permuted({2, 1, 0});
}

/// `filters` are by tap.
Product product_of(Emitter& emitter, const View& pixels, const View& filters, formats::Role role,
                   Expression steps) {
  const Shape matrix{filters.extent(0) * filters.extent(1), filters.extent(2)};
  Product product{pixels, {}, matrix[0], std::move(steps)};
  if (emitter.is_constant(filters)) {
    product.right =
        Product::Columns{emitter.pack({{filters.reshaped(matrix).value_or(filters)}, {}, role})};
  } else {
    product.right = emitter.reshaped(emitter.as(DType::kF32, filters), matrix);
  }
  return product;
}

void emit_convolution(Emitter& emitter, const Windows& windows, std::int64_t groups,
                      const View& pixels, const View& filters, formats::Role role, Expression steps,
                      const View& out) {
  if (groups == 1 || (emitter.has_full_repertoire() && emitter.is_constant(filters)))
    return emitter.add(
        Convolution{product_of(emitter, pixels, filters, role, std::move(steps)), windows, groups},
        out);
  const std::int64_t channels = filters.extent(1);
  const std::int64_t each = filters.extent(2) / groups;
  for (std::int64_t group = 0; group < groups; ++group) {
    const Box columns{{0, out.extent(0)}, {group * each, each}};
    emit_convolution(emitter, windows, 1,
                     pixels.within({{0, pixels.extent(0)}, {group * channels, channels}}),
                     filters.within({{0, windows.taps()}, {0, channels}, columns[1]}), role,
                     within_columns(steps, columns), out.within(columns));
  }
}

/// One value for each channel of an image.
View by_channel(Emitter& emitter, const View& list, const Shape& image) {
  Shape column(image.size() - 1, 1);
  column[0] = image[1];
  return emitter.with_dense_rows(list).reshaped(column).value();
}

}  // namespace

bool has_channels_last(const Emitter& emitter, const View& x) {
  constexpr std::int64_t kFewestChannels = 8;  // Rows of fewer would leave most lanes idle.
  return emitter.has_full_repertoire() && x.rank() > 2 && x.stride(1) == 1 &&
         x.extent(1) >= kFewestChannels && x.count() > x.extent(0) * x.extent(1) &&
         emitter.dtype(x) == DType::kF32 && !emitter.is_constant(x);
}

OpenOperator open_convolution(Emitter& emitter, const graph::Conv& op,
                              std::span<const View> operands, const Shape& shape) {
  const View& image = operands[0];
  const Windows windows = windows_for(op.window, image.shape(), shape);
  OpenOperator open = open_image(
      shape, [windows, groups = op.groups, image, filters = by_tap(emitter, operands[1])](
                 Emitter& to, Expression steps, const View& out) {
        if (groups == 1 || groups < image.extent(1))
          return emit_convolution(
              to, windows, groups, as_pixels(to, image), filters,
              formats::role_of_filters(filters.extent(1), filters.extent(2) / groups, groups),
              std::move(steps), out);
        const View weights =
            to.as_dense(DType::kF32, to.reshaped(filters, {windows.taps(), out.extent(1)}));
        to.add(Pool{as_pixels(to, image, out.extent(1) / groups), windows, Reduction::kSum, weights,
                    std::move(steps)},
               out);
      });
  if (operands.size() > 2) {
    invariant(open.try_apply(
                  {Function::kAdd, {Expression::SoFar{}, by_channel(emitter, operands[2], shape)}}),
              "a bias is no row");
  }
  return open;
}

OpenOperator open_convolution(Emitter& emitter, const graph::IntegerConv& op,
                              std::span<const View> operands, const Shape& shape) {
  using enum graph::IntegerConv::Operand;
  const View filters = by_tap(emitter, operands[kBytes]);
  const Weight bytes{{filters, operands[kZeros].broadcast({1, shape[1]})}};
  OpenOperator open = open_image(
      shape, [windows = windows_for(op.conv.window, operands[kImage].shape(), shape), bytes,
              image = operands[kImage], rounding = std::array{operands[kScale], operands[kLowest]}](
                 Emitter& to, Expression steps, const View& out) {
        const Product product{as_pixels(to, image),
                              Product::Columns{to.pack(bytes)},
                              windows.taps() * image.extent(1),
                              std::move(steps),
                              {},
                              rounding};
        to.add(Convolution{product, windows}, out);
      });
  if (operands.size() > kStep) {
    std::vector<float> scales = emitter.read(operands[kScales]).to<float>();
    const float step = emitter.read(operands[kStep]).to<float>()[0];
    for (float& scale : scales) scale *= step;
    const View row = emitter.constant(Tensor::from({DType::kF32, {shape[1]}}, scales));
    invariant(
        open.try_apply({Function::kMul, {Expression::SoFar{}, by_channel(emitter, row, shape)}}),
        "the scales are no row");
  }
  return open;
}

OpenOperator open_pool(const graph::Pool& op, const View& image, const Shape& shape) {
  return open_image(
      shape, [windows = windows_for(op.window, image.shape(), shape), image,
              reduction = op.reduction](Emitter& to, Expression steps, const View& out) {
        to.add(Pool{as_pixels(to, image), windows, reduction, {}, std::move(steps)}, out);
      });
}

OpenOperator open_resample(const graph::Resample& op, const View& x, const Shape& shape) {
  // The result is laid out as x is, and the axes within the one that changes make its rows.
  const Shape order = axes_by_stride(x);
  const View ordered = x.permuted(order);
  const auto axis = std::ranges::find(order, op.axis) - order.begin();
  const std::span<const std::int64_t> sizes = ordered.shape();
  const std::int64_t inner = element_count(sizes.subspan(axis + 1));
  Shape from{element_count(sizes.first(axis)), sizes[axis]};
  if (inner > 1) from.push_back(inner);
  Shape stack = from;
  stack[1] = op.size;
  return {in_order(shape, order), stack,
          [op, ordered, from](Emitter& to, Expression steps, const View& out) {
            const auto [positions, weights] = taps_of(op, from[1]);
            Resample work{to.with_dense_rows(to.reshaped(ordered, from)),
                          from.size() == 2,
                          to.constant(positions),
                          {},
                          std::move(steps)};
            if (op.filter != graph::Resample::Filter::kNearest)
              work.weights = to.constant(weights.cast(DType::kF32));
            to.add(std::move(work), out);
          }};
}

}  // namespace tw::tiled
