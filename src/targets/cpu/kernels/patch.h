#pragma once

#include <algorithm>
#include <vector>

#include "support/windows.h"

namespace tw::kernels {

/// The result of a convolution or a pool, as runs of rows that follow from its shape alone. None
/// spans two images. A task takes whole bands, and so no result depends on how tasks are cut.
class Bands {
 public:
  /// Each has so many lines. With 0, each has about as many rows as suit a kernel.
  explicit Bands(const Windows& windows, std::int64_t lines = 0);

  std::int64_t per_image() const { return per_image_; }
  std::int64_t start_of(std::int64_t band) const;
  /// The band that has this row.
  std::int64_t find(std::int64_t row) const;

 private:
  std::int64_t width_;
  std::int64_t all_lines_;  // Of an image.
  std::int64_t lines_;
  std::int64_t per_line_;
  std::int64_t per_image_;
};

/// The pixels that some rows read, with their padding, in an order in which every window has the
/// same shape. A kernel fills its entries, and then needs no test for the image's edge.
struct Patch {
  /// Neighbouring entries, which are neighbouring pixels or else padding.
  struct Run {
    static constexpr std::int64_t kPadding = -1;
    std::int64_t entry, pixel, count;
  };

  /// It keeps its memory from the last call.
  void lay_out(const Windows& windows, std::int64_t first_row, std::int64_t rows);

  std::vector<Run> runs;  // In order.
  std::int64_t entries = 0;
  std::vector<std::int64_t> corners;  // The first entry of each row's window.
  std::vector<std::int64_t> taps;     // How far each is from the corner.
  /// Whether it is a box of the padded image. If that were larger, each window has its own entries.
  bool is_box = false;
};

/// Calls `work(row, count)` for blocks of whole bands, which make up these rows. Short bands are
/// joined, up to `most_rows`.
template <class Work>
void for_each_block(const Windows& windows, std::int64_t first_row, std::int64_t rows,
                    std::int64_t most_rows, const Work& work) {
  const Bands bands(windows);
  const std::int64_t last_end = first_row + rows;
  for (std::int64_t row = first_row, band = bands.find(row); row < last_end;) {
    std::int64_t end = bands.start_of(++band);
    while (end < last_end && bands.start_of(band + 1) - row <= most_rows)
      end = bands.start_of(++band);
    work(row, std::min(end, last_end) - row);
    row = end;
  }
}

}  // namespace tw::kernels
