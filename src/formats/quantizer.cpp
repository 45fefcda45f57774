#include "formats/quantizer.h"

#include <cmath>
#include <numeric>

#include "formats/onnx_codes.h"
#include "formats/table.h"
#include "support/arithmetic.h"
#include "support/pages.h"

namespace tw::formats {
namespace {

/// So many products of bytes add up within 32 bits.
constexpr std::int64_t kMostInOneSum = 1 << 16;
/// With fewer inputs or outputs, a matrix has few weights to share its work, and an error in each
/// matters more. In a large model these are the keys' and the values', which take little room.
constexpr std::int64_t kLeastSideForFourBits = 1024;

/// Whole rows of a file's coded matrix, if that is what the view reads.
std::optional<Coded> rows_in_file(const Source& source) {
  const auto& [tensor, layout] = source.parts[0];
  const Coded* whole = coded_in(tensor);
  if (whole == nullptr || source.rank() != 2 || source.inputs != whole->inputs ||
      layout.strides[0] != 1 || (source.outputs() > 1 && layout.strides[1] != whole->inputs) ||
      layout.offset % whole->inputs != 0)
    return {};
  return whole->rows(layout.offset / whole->inputs, source.outputs());
}

/// Each over the mean, plus a little, so that no rare input counts for nothing. False if they are
/// all zero or not finite.
bool make_relative(std::vector<float>& squares) {
  constexpr double kLittle = 0.01;
  const double mean =
      std::accumulate(squares.begin(), squares.end(), 0.0) / static_cast<double>(squares.size());
  if (!(mean > 0 && std::isfinite(mean))) return false;
  for (float& square : squares) square = static_cast<float>(square / mean + kLittle);
  return true;
}

/// Mixing spreads the error of rounding evenly over a run. An output's error is then least if each
/// input and its weights are made equally large, as SmoothQuant (Xiao and others, 2022) does.
std::vector<float> balance_for(const Part& floats, std::vector<float> importance) {
  constexpr std::int64_t kSampledRows = 128;
  const std::int64_t outputs = floats.layout.shape.back();
  std::vector<float> squares(importance.size());
  std::vector<float> row(importance.size());
  for (std::int64_t output = 0; output < outputs; output += ceil_div(outputs, kSampledRows)) {
    read_outputs(floats, output, 1, row.data(), 0);
    for (std::size_t k = 0; k < row.size(); ++k) squares[k] += row[k] * row[k];
  }
  if (!make_relative(squares) || !make_relative(importance)) return {};
  std::vector<float> balance(round_up(std::ssize(row), kMixedRun), 1);
  for (std::size_t k = 0; k < row.size(); ++k)
    balance[k] = std::sqrt(std::sqrt(squares[k] / importance[k]));
  return balance;
}

Coded rounded(const WeightFormat& format, const Part& floats, std::int64_t inputs,
              const std::vector<float>& balance) {
  const auto make = [=](std::int64_t first, std::int64_t count, std::uint8_t* to) {
    constexpr std::int64_t kRowsAtOnce = 16;
    const std::int64_t blocks = format.blocks_in(inputs);
    const std::int64_t padded = blocks * format.block_weights;
    thread_local AlignedFloats scratch;
    float* const rows = scratch.at_least(kRowsAtOnce * padded);
    for (std::int64_t i = 0; i < count; ++i, to += blocks * format.block_bytes) {
      if (i % kRowsAtOnce == 0)
        read_outputs(floats, first + i, std::min(kRowsAtOnce, count - i), rows, padded);
      const std::span row(rows + i % kRowsAtOnce * padded, padded);
      std::ranges::fill(row.subspan(inputs), 0.0F);
      for (std::size_t k = 0; k < balance.size(); ++k) row[k] /= balance[k];
      format.encode(format, row, to);
    }
  };
  return {format, floats.layout.shape.back(), inputs, make, balance};
}

}  // namespace

Role role_of_filters(std::int64_t channels, std::int64_t filters, std::int64_t groups) {
  constexpr std::int64_t kFewestChannels = 8;  // So the layer that reads an image keeps its digits.
  constexpr std::int64_t kWidestVector = 16;   // Integers have no padding between groups.
  const bool fills_vectors = channels % kWidestVector == 0 && filters % kWidestVector == 0;
  return channels >= kFewestChannels && (groups == 1 || fills_vectors) ? Role::kFilter
                                                                       : Role::kThinFilter;
}

Role Quantizer::as_it_matters(Role role) const {
  return role == Role::kOutputLayer && !(decodes && precision == DType::kI4) ? Role::kLayer : role;
}

std::optional<WeightFormat> Quantizer::format_of(const Source& source) const {
  if (source.nbits) return nbits_format(source);
  if (const std::optional<Coded> own = rows_in_file(source)) return own->format;
  if (!makes_integers()) return {};
  const bool fits_one_sum = source.inputs <= kMostInOneSum;
  if (source.inputs < kFewestRoundedInputs || source.role == Role::kThinFilter ||
      source.role == Role::kRouter)
    return {};
  if (source.role == Role::kFilter) return fits_one_sum ? std::optional(kPlainRows) : std::nullopt;
  if (precision == DType::kI8) return decodes || !fits_one_sum ? kMixed8 : kMixedRows;
  if (!decodes) return kMixed4;
  const bool is_narrow = std::min(source.inputs, source.outputs()) < kLeastSideForFourBits;
  constexpr std::array kByExtraBits{kMixed4, kMixed5, kMixed6};
  return kByExtraBits[(is_narrow ? 1 : 0) + (source.role == Role::kOutputLayer ? 1 : 0)];
}

Coded Quantizer::coded(const Source& source) const {
  if (source.nbits) return nbits_matrix(source);
  if (std::optional<Coded> own = rows_in_file(source)) return std::move(*own);
  const WeightFormat format = format_of(source).value();
  const Part floats = ready_for_outputs(source.parts[0]);
  const bool is_measured =
      importance && importance->contains(source.name) && format.coding.is_mixed;
  Coded matrix = rounded(
      format, floats, source.inputs,
      is_measured ? balance_for(floats, importance->at(source.name)) : std::vector<float>());
  return cache && !source.name.empty() ? cache->kept(source.name, std::move(matrix)) : matrix;
}

Part loaded(Part part) {
  if (!part.tensor.is_in_file()) return part;
  const auto [first, last] = reach_of(part.layout);
  part.layout.offset -= first;
  return {part.tensor.part(first, last - first + 1), part.layout};
}

Part ready_for_outputs(const Part& floats) {
  const Shape& strides = floats.layout.strides;
  const bool has_outputs_apart = std::ranges::all_of(
      strides, [&](std::int64_t stride) { return std::abs(stride) <= std::abs(strides.back()); });
  return has_outputs_apart ? floats : loaded(floats);
}

void read_outputs(const Part& floats, std::int64_t first, std::int64_t count, float* to,
                  std::int64_t pitch) {
  Part part = floats;
  part.layout.offset += first * part.layout.strides.back();
  part.layout.shape.back() = count;
  part = loaded(std::move(part));
  const Shape& shape = part.layout.shape;
  const Shape& strides = part.layout.strides;
  // Filters are [taps, channels, outputs], and a matrix is that with one tap.
  const bool has_taps = shape.size() == 3;
  const std::int64_t channels = shape[has_taps ? 1 : 0];
  const std::int64_t stride = strides[has_taps ? 1 : 0];
  with_storage(part.tensor.dtype(), [&]<class Stored>(Stored) {
    for (std::int64_t tap = 0; tap < (has_taps ? shape[0] : 1); ++tap) {
      const Stored* from =
          part.tensor.span<Stored>().data() + part.layout.offset + tap * strides[0];
      float* const own = to + tap * channels;
      const std::int64_t apart = strides.back();
      // Along the source, whichever way that lies.
      for (std::int64_t row = 0; stride == 1 && row < count; ++row) {
        std::transform(from + row * apart, from + row * apart + channels, own + row * pitch,
                       convert<float, Stored>);
      }
      for (std::int64_t k = 0; stride != 1 && k < channels; ++k) {
        for (std::int64_t row = 0; row < count; ++row)
          own[row * pitch + k] = convert<float>(from[k * stride + row * apart]);
      }
    }
  });
}

}  // namespace tw::formats
