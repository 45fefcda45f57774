#pragma once

#include <vector>

#include "tiled/view.h"

namespace tw::tiled {

/// Whether they may have a byte in common. It is exact for boxes of one matrix.
bool may_overlap(const Footprint& a, const Footprint& b);

/// The steps that have read one buffer, or those that have written it, with the bytes of each.
class Touches {
 public:
  void add(const Footprint& bytes, std::size_t step);
  /// Appends the steps that may have touched some of these bytes.
  void find(const Footprint& bytes, std::vector<std::size_t>& steps);

 private:
  struct Touch {
    Footprint bytes;
    std::size_t step;
    std::int64_t end_so_far = 0;  // Of this and all before it.
  };

  void sort();

  std::vector<Touch> touches_;
  std::size_t sorted_ = 0;  // So many are in the order of their first bytes.
};

}  // namespace tw::tiled
