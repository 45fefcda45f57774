// Pointwise operators, and those that work along a row.

#include <algorithm>

#include "kernels/kernels.h"
#include "targets/cpu/operators.h"

namespace tw::cpu {
namespace {

constexpr std::int64_t kFloatBytes = sizeof(float);

kernels::Extent extent_of(const View& view) {
  return {DType::kF32, view.extent(-2), view.extent(-1)};
}

kernels::Input input_at(const Frame& frame, const View& view, std::int64_t offset) {
  return {frame.start_of<std::byte>(view.buffer) + offset * kFloatBytes,
          view.stride(-2) * kFloatBytes, view.stride(-1) == 0};
}

/// A tile of a dense result has either whole rows or only one.
kernels::Output output_at(const Frame& frame, const View& view, std::int64_t offset) {
  return {frame.start_of<std::byte>(view.buffer) + offset * kFloatBytes,
          view.extent(-1) * kFloatBytes};
}

/// Adds a task for each tile of whole rows of `x`, which calls `work(frame, tiles, offsets)` for
/// each of its matrices. `out` has rows of the same length, or of one value.
template <class Work>
void add_row_tasks(Emitter& emitter, const char* kernel, const View& x, const View& out,
                   const std::vector<View>& also_read, Work work) {
  emitter.for_each_tile({x, out.broadcast(x.shape())}, true, [&](const std::vector<View>& parts) {
    std::array tiles{parts[0], parts[1]};
    tiles[1].layout.shape.back() = out.extent(-1);
    Task task{kernel, also_read, tiles[1], [tiles, work](const Frame& frame) {
                for_each_matrix(tiles, [&](const auto& offsets) { work(frame, tiles, offsets); });
              }};
    task.reads.push_back(tiles[0]);
    emitter.add(std::move(task));
  });
}

}  // namespace

View emit_pointwise(Emitter& emitter, Function function, std::span<const View> operands,
                    const Shape& shape) {
  // The result is laid out as its largest operand is, which then needs no transposing.
  const Shape order = axes_by_stride(std::ranges::max(operands, {}, &View::count).broadcast(shape));
  View out = emitter.temporary({DType::kF32, shape}, order);
  std::vector<View> views{out.permuted(order)};
  for (const View& operand : operands)
    views.push_back(emitter.as(DType::kF32, operand).broadcast(shape).permuted(order));
  const std::vector<View> merged = coalesce_together(views, false);
  for (std::size_t i = 1; i < views.size(); ++i) {
    if (merged[i].stride(-1) != 0 && merged[i].stride(-1) != 1)
      views[i] = emitter.as_dense(DType::kF32, views[i]);
  }

  emitter.for_each_tile(views, false, [&](const std::vector<View>& parts) {
    std::array<View, 4> tiles;
    tiles.fill(parts[0]);
    std::ranges::copy(parts, tiles.begin());
    const auto run = [tiles, function](const Frame& frame) {
      for_each_matrix(tiles, [&](const auto& offsets) {
        std::array<kernels::Input, 3> in;
        for (int i = 0; i < arity(function); ++i)
          in[i] = input_at(frame, tiles[i + 1], offsets[i + 1]);
        kernels::pointwise(function, extent_of(tiles[0]), std::span(in).first(arity(function)),
                           output_at(frame, tiles[0], offsets[0]));
      });
    };
    emitter.add({std::string(name_of(function)), {parts.begin() + 1, parts.end()}, parts[0], run});
  });
  return out;
}

View emit_layer_norm(Emitter& emitter, float epsilon, std::span<const View> operands) {
  const View x = emitter.with_dense_rows(operands[0]);
  const View gain = emitter.with_dense_rows(operands[1]);
  const View bias = emitter.with_dense_rows(operands[2]);
  View out = emitter.temporary({DType::kF32, x.shape()});
  add_row_tasks(
      emitter, "layer_norm", x, out, {gain, bias},
      [=](const Frame& frame, const auto& tiles, const auto& offsets) {
        kernels::normalize_rows({tiles[0].extent(-2), tiles[0].extent(-1), epsilon,
                                 frame.matrix(tiles[0], offsets[0]), frame.first_of(gain),
                                 frame.first_of(bias), frame.matrix<float>(tiles[1], offsets[1])});
      });
  return out;
}

View emit_softmax(Emitter& emitter, const View& x) {
  const View rows = emitter.with_dense_rows(x);
  View out = emitter.temporary({DType::kF32, x.shape()});
  add_row_tasks(
      emitter, "softmax", rows, out, {},
      [](const Frame& frame, const auto& tiles, const auto& offsets) {
        const kernels::Extent extent = extent_of(tiles[0]);
        const kernels::Output result = output_at(frame, tiles[1], offsets[1]);
        std::vector<std::byte> sums(extent.rows * kFloatBytes);
        kernels::softmax(extent, input_at(frame, tiles[0], offsets[0]), {}, 1, BadRows::kNaN,
                         result, {sums.data(), kFloatBytes});
        kernels::normalize(extent, {result.data, result.pitch}, {sums.data(), kFloatBytes}, result);
      });
  return out;
}

View emit_reduce(Emitter& emitter, Reduction reduction, const View& x) {
  const View rows = emitter.with_dense_rows(x);
  Shape shape = x.shape();
  const float scale = reduction == Reduction::kMean ? 1 / static_cast<float>(shape.back()) : 1;
  shape.back() = 1;
  View out = emitter.temporary({DType::kF32, shape});
  add_row_tasks(emitter, "reduce", rows, out, {},
                [=](const Frame& frame, const auto& tiles, const auto& offsets) {
                  const kernels::Input in = input_at(frame, tiles[0], offsets[0]);
                  const kernels::Output result = output_at(frame, tiles[1], offsets[1]);
                  if (reduction == Reduction::kMax)
                    return kernels::row_max(extent_of(tiles[0]), in, result);
                  kernels::row_sum(extent_of(tiles[0]), in, scale, result);
                });
  return out;
}

}  // namespace tw::cpu
