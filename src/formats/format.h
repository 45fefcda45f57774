#pragma once

#include <tilewright/dtype.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

/// The ways to store a matrix of weights, which all targets share. A matrix has a *row* for each
/// output, with a weight for each input. A row is a run of *blocks*, and a block is one or more
/// *groups* of weights that share a scale.
namespace tw::formats {

/// So many neighbouring weights are multiplied by a Hadamard matrix before they are rounded, and so
/// are their inputs. That leaves the product as it is, but spreads an outlier over its run.
/// Otherwise the outlier would take most of the others' digits.
inline constexpr int kMixedRun = 64;

/// What a block's bits mean. Kernels go by this, and never by a format's name:
///
///   weight = scale * (factor - factor_offset) * (level - offset) - min * min_factor
///
/// A block has one scale and perhaps one min. Its groups may have a factor each, and a min_factor
/// if there is a min. A weight's level is its code, unless there is a table of levels.
struct Coding {
  using Levels = std::array<std::uint8_t, 16>;

  int bits = 0;  // Of a code.
  int group = 0;
  int offset = 0;
  std::optional<Levels> levels = {};
  DType scale_type = DType::kF16;  // And the min's.
  bool has_min = false;
  int factor_bits = 0;
  int factor_offset = 0;
  bool is_mixed = false;
  /// Whether all blocks of a row have the same scale, so that a whole sum can stay in integers.
  bool has_row_scale = false;

  constexpr int scale_bits() const { return scale_type == DType::kF32 ? 32 : 16; }
  constexpr int largest_level() const {
    int largest = levels ? 0 : (1 << bits) - 1;
    for (const int level : levels.value_or(Levels{})) largest = level > largest ? level : largest;
    return largest;
  }
};

/// Where a block's parts go.
struct Unpacked {
  std::uint8_t* codes;  // A byte for each.
  /// The bits of the scale and the min, and then each group's factor and min_factor, as far as the
  /// block has them.
  std::uint32_t* fields;
};

struct WeightFormat {
  std::string_view name;
  std::optional<std::uint32_t> gguf_type;
  int block_weights;
  int block_bytes;
  Coding coding;
  /// With the coding, this is the format's definition. Floats have none, and are of `scale_type`.
  void (*unpack)(const WeightFormat& format, const std::uint8_t* block, Unpacked to) = nullptr;
  /// Rounds a row of whole blocks, which it may change. A format that only files bring has none.
  void (*encode)(const WeightFormat& format, std::span<float> row, std::uint8_t* to) = nullptr;

  constexpr bool is_float() const { return unpack == nullptr; }
  constexpr int groups() const { return block_weights / coding.group; }
  /// The first of a block's fields are floats, and the others factors.
  constexpr int float_fields() const { return coding.has_min ? 2 : 1; }
  constexpr int fields() const {
    return float_fields() * (1 + (coding.factor_bits > 0 ? groups() : 0));
  }
  constexpr int field_bits(int field) const {
    return field < float_fields() ? coding.scale_bits() : coding.factor_bits;
  }
  constexpr std::int64_t blocks_in(std::int64_t weights) const {
    return (weights + block_weights - 1) / block_weights;
  }
};

}  // namespace tw::formats
