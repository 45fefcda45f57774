#pragma once

#include <vector>

#include "targets/ipu21/low/low.h"

namespace tw::ipu::place {

/// What a buffer asks of its address.
struct Needs {
  std::int64_t bytes = 0;  // With all its layers, and whatever a kernel reads past its end.
  /// It is alive from the start of step `first` to the end of step `last`.
  int first = 0;
  int last = 0;
  bool interleaved = false;
  /// The matrix unit loads it, which is quicker from interleaved memory.
  bool better_interleaved = false;
  /// Buffers that it may not share an element with.
  std::vector<low::BufferId> apart;
  /// Buffers that are received while it is sent, or the reverse, or that a cast reads or writes
  /// with it. Sharing an element slows the phase or the cast.
  std::vector<low::BufferId> better_apart;

  bool overlaps_in_time(const Needs& other) const {
    return first <= other.last && other.first <= last;
  }
};

IdVector<low::BufferId, Needs> find_needs(const low::Program& program, const mid::Program& plan);

/// The buffers of each tile.
std::vector<std::vector<low::BufferId>> buffers_by_tile(const low::Program& program);

}  // namespace tw::ipu::place
