#pragma once

#include <cstdint>

#include "support/arithmetic.h"
#include "support/pages.h"
#include "targets/cpu/kernels/matrix.h"

namespace tw::kernels {

/// The part of a right operand that `linear` takes in one pass: strips of one vector by `depth`.
struct PanelShape {
  std::int64_t depth;
  std::int64_t strips;
  std::int64_t lanes;

  std::int64_t width() const { return strips * lanes; }
  /// The bytes from one strip of a matrix to the next, if a strip has so many in each panel. They
  /// keep a panel's strips from starting in the same cache set.
  std::int64_t strip_pitch(std::int64_t columns, std::int64_t panel_bytes) const {
    constexpr std::int64_t kLine = 64;
    return round_up(ceil_div(columns, width()) * panel_bytes, kLine) + 5 * kLine;
  }
};
/// For this processor.
PanelShape panel_shape();

/// Writes strips `pitch` values apart, with zeros past the first `columns`.
void pack_panel(const PanelShape& shape, std::int64_t columns, Matrix from, float* to,
                std::int64_t pitch);

/// A right operand in the order in which `linear` reads it: [strip][pass][panel][depth][lanes].
class PackedMatrix {
 public:
  struct Panel {
    const float* data = nullptr;
    std::int64_t strips = 0;
    std::int64_t length = 0;  // Of each strip.
    std::int64_t pitch = 0;
  };

  /// A rectangle that starts where a panel does.
  struct Part {
    std::int64_t first_row;
    std::int64_t rows;
    std::int64_t first_column;
    std::int64_t columns;
  };

  /// Holds nothing until it is filled. A convolution takes all rows `in_one_pass`.
  PackedMatrix(std::int64_t rows, std::int64_t columns,
               std::pmr::memory_resource* memory = std::pmr::new_delete_resource(),
               bool in_one_pass = false);

  /// `from` starts at the part's first element.
  void fill(const Part& part, Matrix from);
  void unpack(MutableMatrix to) const;
  /// The one that starts at this row and column.
  Panel panel(std::int64_t row, std::int64_t column) const;

 private:
  std::int64_t depth_at(std::int64_t row) const;
  float* start_of(std::int64_t row, std::int64_t column) const;

  std::int64_t rows_;
  std::int64_t columns_;
  PanelShape shape_;
  std::int64_t pass_depth_;
  std::int64_t strip_width_;  // Of all panels together.
  std::int64_t pitch_;
  AlignedFloats values_;
};

}  // namespace tw::kernels
