#pragma once

#include "support/windows.h"
#include "targets/cpu/kernels/dense.h"

/// Kernels on images, which are matrices [pixels, channels] with dense rows.
namespace tw::kernels {

/// Some rows and columns of the result of a convolution or a pool. The rows are whole Bands.
struct ImageTile {
  const Windows& windows;
  Matrix image;  // From its first pixel on.
  std::int64_t first_row;
  std::int64_t rows;
  std::int64_t columns;
  // These start where the tile does.
  const float* bias = nullptr;
  Tail tail = {};
  MutableMatrix out = {};
};

/// Each column reduces the windows of its own channel. Weights, if any, are [taps, columns].
void pool(const ImageTile& tile, Reduction reduction, Matrix weights);

/// A convolution's filters as a matrix [(taps, channels), filters].
struct FilterShape {
  std::int64_t taps;
  std::int64_t channels;  // Of each group.
  std::int64_t filters;
  std::int64_t groups = 1;

  /// Whether one vector holds several groups, of as many filters as channels. Column c of a tap's
  /// row r then has the weight that filter c ^ r gives to channel c.
  bool has_groups_in_lanes() const;
  // A packed matrix pads the channels to whole words, and each group's filters to whole vectors.
  std::int64_t padded_channels(Packing packing) const;
  std::int64_t padded_group() const;
  bool operator==(const FilterShape&) const = default;
};

inline std::int64_t channels_in_word(Packing packing) {
  return is_of_bytes(packing) ? 4 : packing == Packing::kBF16Pairs ? 2 : 1;
}

/// Such a matrix, once it is packed.
struct Filters {
  FilterShape shape;
  // One of these is not null. Groups that do not fill whole vectors are only in float32.
  const PackedMatrix* wide = nullptr;
  const NarrowMatrix* narrow = nullptr;

  /// The words of the vector of columns from this one on, which lie one after another.
  const float* strip(std::int64_t column) const;
};

struct Convolution {
  ImageTile tile;
  Filters filters;
  std::int64_t first_column = 0;  // At a whole vector, and at a whole group.
  /// As in Linear. With Packing::kFilterBytes, each band's pixels are rounded by their own range.
  std::optional<Linear::Rounding> rounding = {};
  Matrix scale = {};
};
void convolve(const Convolution& convolution);

/// Winograd's F(4 x 4, 3 x 3), in float32, which takes a quarter of the multiplications. Its bands
/// have kWinogradLines lines.
void convolve_by_winograd(const Convolution& convolution);
inline constexpr std::int64_t kWinogradLines = 4;
bool winograd_takes(const Windows& windows, std::int64_t groups);
/// Whether it can compute this convolution, and is the faster way.
bool suits_winograd(const Windows& windows, const FilterShape& shape);

/// Each row of the result, or else each column, is a weighted sum of some of those of x.
struct Resampling {
  std::int64_t rows;
  std::int64_t columns;
  Matrix x;
  bool mixes_columns;
  std::int64_t taps;
  MatrixOf<const std::int32_t> positions;  // [taps, results]
  Matrix weights;                          // The same. With none, there is one tap.
  MutableMatrix out;
};
void resample(const Resampling& resampling);

}  // namespace tw::kernels
