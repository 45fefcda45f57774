#pragma once

#include <cstdint>
#include <vector>

#include "graph/operators.h"
#include "targets/ipu21/mid/layout.h"
#include "targets/ipu21/mid/view.h"
#include "targets/ipu21/target/window.h"

namespace tw::ipu::mid {

/// The window of an operator with one or two spatial axes, over [n, channels, size...].
Window window_of(const graph::Patches& patches, const Shape& input, const Shape& output);

/// The output positions of a window, cut into whole images, whole rows of an image, or pieces of a
/// row. Each part is then both a rectangle and a range of the matrix's rows.
class PositionGrid {
 public:
  /// As many parts as there can be, up to `most`.
  PositionGrid(const Window& window, std::int64_t most);

  std::int64_t parts() const { return images_ * down_ * across_; }
  /// The fewest parts that are no larger than these.
  std::int64_t fewest_parts() const;
  /// What a part of the largest size slides, away from the borders.
  Window largest() const;

  struct Cut {
    std::vector<Window> windows;
    Cuts outputs{0};
    /// The positions that each part reads, with its halo, one part after another.
    View::Rows rows;
    Cuts inputs{0};
  };
  Cut cut(std::int64_t channels) const;

 private:
  Window window_;
  std::int64_t images_ = 1;
  std::int64_t down_ = 1;
  std::int64_t across_ = 1;
};

}  // namespace tw::ipu::mid
