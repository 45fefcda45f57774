// Windows and Fourier transforms. A transform is a product with a table, which suits the few
// hundred points that audio models use.

#include <bit>
#include <cmath>
#include <numbers>

#include "import/onnx/term.h"
#include "support/error.h"

namespace tw::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

template <class At>
Term table_of(Builder& b, const NodeView& node, DType dtype, std::int64_t rows,
              std::int64_t columns, At at) {
  node.reserve({rows, columns});
  std::vector<double> values(rows * columns);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = at(i / columns, i % columns);
  return {b, b.constant_of(dtype, Tensor::from({DType::kF64, {rows, columns}}, values))};
}

Converter cosine_window(double a0, double a1, double a2) {
  return [=](Builder& b, const NodeView& node) -> Results {
    const std::int64_t size = node.size(0).pinned();
    const auto period = static_cast<double>(node.flag("periodic", true) ? size : size - 1);
    const auto at = [&](std::int64_t /*row*/, std::int64_t i) {
      const double angle = kTurn * static_cast<double>(i) / period;
      return a0 - a1 * std::cos(angle) + a2 * std::cos(2 * angle);
    };
    return {table_of(b, node, node.dtype("output_datatype", DType::kF32), 1, size, at).at(0, 0)};
  };
}

Results hamming_window(Builder& b, const NodeView& node) {
  if (node.opset() < 29) return cosine_window(25.0 / 46, 21.0 / 46, 0)(b, node);
  return cosine_window(node.real("alpha", 0.54F), node.real("beta", 0.46F), 0)(b, node);
}

/// The first bin of a real signal, and the middle one, are real. Where one is negative, PyTorch's
/// angle is +pi, but it exports atan2 in a form that gives +pi only for an imaginary part above 0.
/// So that part is this multiple of the real one, which is far below any rounding error.
double tilt_of_real_bin(DType dtype, std::int64_t bin, std::int64_t length) {
  // Here ONNX Runtime agrees with ONNX's text. Elsewhere it has rounding errors for a zero.
  if (bin == 0 && std::has_single_bit(static_cast<std::uint64_t>(length))) return 0;
  return dtype == DType::kF64 ? -0x1p-104 : -0x1p-46;
}

/// `x` is [..., points, 1 or 2], and the result [..., bins, 2].
Term transformed(Builder& b, const NodeView& node, Term x, std::int64_t length, bool one_sided,
                 bool inverse) {
  Dims shape = x.dims();
  const std::int64_t parts = shape.back().pinned();
  require(parts == 1 || parts == 2, "its last axis must be 1 or 2, for real or complex values");
  require(length > 0 && length <= kMaxElements, "its length is {}, which is out of range", length);
  const bool to_real = one_sided && inverse;  // From the half of a spectrum that decides the rest.
  const int axis = x.rank() - 2;
  const std::int64_t points = std::min(shape[axis].pinned(), to_real ? length / 2 + 1 : length);
  const std::int64_t bins = one_sided && !inverse ? length / 2 + 1 : length;
  const std::int64_t results = to_real ? 1 : 2;
  const auto at = [&](std::int64_t row, std::int64_t column) {
    const std::int64_t point = row / parts;
    const std::int64_t bin = column / results;
    const std::int64_t step = point * bin % length;
    const double angle = kTurn * static_cast<double>(step) / static_cast<double>(length);
    if (parts == 1 && !inverse && column % results == 1 && 2 * bin % length == 0)
      return std::cos(angle) * tilt_of_real_bin(x.dtype(), bin, length);
    // Exact at the ends, where the sign of a tiny error would turn a phase by half a circle.
    const double sine = 2 * step % length == 0 ? 0 : inverse ? std::sin(angle) : -std::sin(angle);
    const double factor = row % parts == column % results ? std::cos(angle)
                          : row % parts == 0              ? sine
                                                          : -sine;
    const double copies = to_real && 2 * point % length != 0 ? 2 : 1;
    return inverse ? factor * copies / static_cast<double>(length) : factor;
  };
  shape[axis] = bins;
  shape.back() = results;
  const Term table = table_of(b, node, x.dtype(), points * parts, bins * results, at);
  const Term rows = x.slice(axis, 0, points).merged_from(axis);
  return (axis == 0 ? rows.widened(0) : rows).matmul(table).reshape(shape);
}

Results dft(Builder& b, const NodeView& node) {
  const Term x(b, node.input(0));
  const int axis = normalize_axis(
      node.has_input(2) ? node.size(2).pinned() : node.integer("axis", node.opset() < 20 ? 1 : -2),
      x.rank());
  require(axis < x.rank() - 1, "its axis is the last, which holds the parts of a number");
  const bool one_sided = node.flag("onesided");
  const bool inverse = node.flag("inverse");
  const Dim points = x.dims()[axis];
  const Dim length = node.has_input(1)      ? node.size(1)
                     : one_sided && inverse ? 2 * (points - 1)
                                            : points;
  return {transformed(b, node, x.swap(axis, x.rank() - 2), length.pinned(), one_sided, inverse)
              .swap(axis, x.rank() - 2)};
}

Results short_time_transform(Builder& b, const NodeView& node) {
  Term x(b, node.input(0));
  if (x.rank() == 2) x = x.widened(2);
  require(x.rank() == 3, "its signal must be [batch, length, 1 or 2]");
  const Dims s = x.dims();
  const Dim step = node.size(1);
  const Dim length = node.has_input(3)   ? node.size(3)
                     : node.has_input(2) ? graph::product(b.dims(node.input(2)))
                                         : s[1];
  require(step > 0 && step <= kMaxElements && length > 0 && length <= s[1],
          "its frames do not fit the signal");
  Term frames(b, b.strided(x, {s[0], (s[1] - length) / step + 1, length, s[2]},
                           {s[1] * s[2], step * s[2], s[2], 1}));
  if (node.has_input(2)) frames = frames * x.with(node.input(2)).reshape({length, 1});
  return {transformed(b, node, frames, length.pinned(), node.flag("onesided", true), false)};
}

Results mel_weights(Builder& b, const NodeView& node) {
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double low = mel(node.number(3));
  const double step = (mel(node.number(4)) - low) / (node.number(0) + 2);
  const double bins_per_hertz = (node.number(1) + 1) / node.number(2);
  const auto edge = [&](std::int64_t i) {
    return std::floor(700 * (std::pow(10, (low + step * static_cast<double>(i)) / 2595) - 1) *
                      bins_per_hertz);
  };
  const auto triangle = [&](std::int64_t row, std::int64_t band) {
    const auto bin = static_cast<double>(row);
    const double top = edge(band + 1);
    const double foot = edge(bin < top ? band : band + 2);
    return bin == top ? 1 : foot == top ? 0 : std::max(0.0, (bin - foot) / (top - foot));
  };
  return {table_of(b, node, node.dtype("output_datatype", DType::kF32),
                   node.size(1).pinned() / 2 + 1, node.size(0).pinned(), triangle)};
}

}  // namespace

void add_signal_converters(Converters& table) {
  table.insert({
      {"HannWindow", cosine_window(0.5, 0.5, 0)},
      {"HammingWindow", hamming_window},
      {"BlackmanWindow", cosine_window(0.42, 0.5, 0.08)},
      {"DFT", dft},
      {"STFT", short_time_transform},
      {"MelWeightMatrix", mel_weights},
  });
}

}  // namespace tw::onnx
