// Convolutions, pools and resampling.

#include "targets/cpu/calls.h"

namespace tw::cpu {
namespace {

kernels::ImageTile tile_of(const Part& part, const Windows& windows, kernels::Matrix image,
                           const FusedSteps& fused) {
  return {windows,
          image,
          part.rows().first,
          part.rows().count,
          part.columns().count,
          fused.bias(part),
          fused.tail(part),
          part.result()};
}

}  // namespace

kernels::FilterShape filter_shape(const tiled::Convolution& op, const tiled::View& out) {
  return {op.windows.taps(), op.product.inner / op.windows.taps(), out.extent(1), op.groups};
}

void run_convolution(Part& part, const tiled::Convolution& op, const FusedSteps& fused,
                     const PackedWeights& weights) {
  const tiled::Product& product = op.product;
  kernels::Convolution call{.tile = tile_of(part, op.windows, part.whole(product.left), fused),
                            .filters = {filter_shape(op, part.out)},
                            .rounding = rounding_of(part, product),
                            .scale = fused.scale(part)};
  if (const auto* columns = std::get_if<tiled::Product::Columns>(&product.right)) {
    const Packed& packed = *weights[columns->weight];
    call.filters.wide = packed.wide();
    call.filters.narrow = packed.narrow();
    call.first_column = part.columns().first;
    packed.suits_winograd(op.windows) ? convolve_by_winograd(call) : convolve(call);
  } else {  // Filters that a run computes are packed by each task.
    const std::int64_t count = call.filters.shape.filters = call.tile.columns;
    kernels::PackedMatrix own(product.inner, count, std::pmr::new_delete_resource(), true);
    own.fill({0, product.inner, 0, count}, part.own_columns(std::get<tiled::View>(product.right)));
    call.filters.wide = &own;
    convolve(call);
  }
  fused.apply_rest(part);
}

void run_pool(Part& part, const tiled::Pool& op, const FusedSteps& fused) {
  kernels::pool(tile_of(part, op.windows, part.own_columns(op.image), fused), op.reduction,
                op.weights ? part.own_columns(*op.weights) : kernels::Matrix{});
  fused.apply_rest(part);
}

void run_resample(Part& part, const tiled::Resample& op) {
  const std::int64_t first = (op.mixes_columns ? part.columns() : part.rows()).first;
  const std::int64_t pitch = op.positions.extent(1);
  kernels::Resampling call{part.rows().count,
                           part.columns().count,
                           {},
                           op.mixes_columns,
                           op.positions.extent(0),
                           {part.frame.first_of<std::int32_t>(op.positions) + first, pitch},
                           {op.weights ? part.frame.first_of(*op.weights) + first : nullptr, pitch},
                           {}};
  part.for_each_matrix([&] {
    call.x = op.mixes_columns ? part.own_rows(op.x) : part.own_columns(op.x);
    call.out = part.result();
    kernels::resample(call);
    apply_steps(part, op.epilogue.steps);
  });
}

}  // namespace tw::cpu
