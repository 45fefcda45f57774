#include "targets/ipu21/kernels/decoding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "targets/ipu21/kernels/float_matrix.h"

namespace tw::kernels {
namespace {

bool beats(float value, float best) { return !std::isnan(best) && !(value <= best); }

}  // namespace

void rotate(const Extent& extent, std::int64_t pairs, const Input& x, const Input& cosines,
            const Input& sines, const Output& out) {
  FloatMatrix values(extent.dtype, extent.rows, extent.columns, x);
  FloatMatrix cos(extent.dtype, extent.rows, pairs, cosines);
  FloatMatrix sin(extent.dtype, extent.rows, pairs, sines);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for (std::int64_t i = 0; i < pairs; ++i) {
      const float a = values[row][i];
      const float b = values[row][pairs + i];
      values[row][i] = a * cos[row][i] - b * sin[row][i];
      values[row][pairs + i] = a * sin[row][i] + b * cos[row][i];
    }
  }
  values.write(extent, out);
}

void gate(Function function, const Extent& extent, const Input& x, const Input& y,
          const Output& out) {
  std::vector<float> opened(extent.rows * extent.columns);
  auto* data = reinterpret_cast<std::byte*>(opened.data());
  const std::int64_t pitch = extent.columns * std::int64_t{sizeof(float)};
  pointwise(function, extent, std::array{x}, {data, pitch, true});
  pointwise(Function::kMul, extent,
            std::array{Input{.data = data, .pitch = pitch, .wide = true}, y}, out);
}

void cache_softmax(const Extent& extent, std::int64_t first, float scale, const Input& x,
                   const Input& ranges, std::int64_t range_count, const Output& out,
                   const Output& statistics) {
  FloatMatrix values(extent.dtype, extent.rows, extent.columns, x);
  FloatMatrix seen(DType::kF32, range_count, 2, ranges);
  FloatMatrix found(extent.rows, 2);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    float largest = -HUGE_VALF;
    const std::span<const float> range = seen[row % range_count];
    auto position = static_cast<float>(first);
    for (float& value : values[row]) {
      value = position >= range[0] && position <= range[1] ? scale * value : -HUGE_VALF;
      largest = std::max(largest, value);
      ++position;
    }
    found[row][0] = largest;
    for (float& value : values[row]) {
      value = value == -HUGE_VALF ? 0 : std::exp(value - largest);
      found[row][1] += value;
    }
  }
  values.write(extent, out);
  found.write({DType::kF32, extent.rows, 2}, statistics);
}

void merge_keys(const Extent& extent, std::int64_t parts, const Input& sums,
                const Input& statistics, const Output& out) {
  FloatMatrix partial(extent.dtype, extent.rows, parts * extent.columns, sums);
  FloatMatrix found(DType::kF32, extent.rows, 2 * parts, statistics);
  FloatMatrix results(extent.rows, extent.columns);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    float largest = -HUGE_VALF;
    for (std::int64_t part = 0; part < parts; ++part)
      largest = std::max(largest, found[row][2 * part]);
    float total = 0;
    for (std::int64_t part = 0; part < parts; ++part) {
      if (found[row][2 * part + 1] == 0) continue;
      const float weight = std::exp(found[row][2 * part] - largest);
      total += weight * found[row][2 * part + 1];
      for (std::int64_t column = 0; column < extent.columns; ++column)
        results[row][column] += weight * partial[row][part * extent.columns + column];
    }
    for (float& value : results[row]) value = total == 0 ? 0 : value / total;
  }
  results.write(extent, out);
}

void argmax(const Extent& extent, std::int64_t first, const Input& x, const Output& out) {
  FloatMatrix values(extent.dtype, extent.rows, extent.columns, x);
  FloatMatrix best(extent.rows, 2);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for (std::int64_t column = 0; column < extent.columns; ++column) {
      if (column > 0 && !beats(values[row][column], best[row][0])) continue;
      best[row][0] = values[row][column];
      best[row][1] = static_cast<float>(first + column);
    }
  }
  best.write({DType::kF32, extent.rows, 2}, out);
}

void best_of(std::int64_t rows, std::int64_t count, const Input& pairs, const Output& out) {
  FloatMatrix candidates(DType::kF32, rows, 2 * count, pairs);
  FloatMatrix best(rows, 2);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0; i < count; ++i) {
      if (i == 0 || beats(candidates[row][2 * i], best[row][0]))
        std::ranges::copy(candidates[row].subspan(2 * i, 2), best[row].begin());
    }
  }
  best.write({DType::kF32, rows, 2}, out);
}

}  // namespace tw::kernels
