#pragma once

#include <memory_resource>
#include <vector>

#include "support/ids.h"
#include "tiled/pages.h"

namespace tw::cpu {

/// The states of a decoder's recurrent layers. A state never moves.
class StateCache : public tiled::StateStore {
 public:
  /// `floats` is tiled::Program::states.
  explicit StateCache(const std::vector<std::int64_t>& floats);

  std::int64_t state_bytes() const override { return bytes_; }
  tiled::StateId add_state() override;

  /// One operator's part of a state, from a float on. Null for no state.
  float* at(tiled::StateId id, int index, std::int64_t first) const {
    return id == tiled::kNoState ? nullptr : states_[id] + starts_[index] + first;
  }

 private:
  std::vector<std::int64_t> starts_;
  std::int64_t bytes_;
  std::pmr::monotonic_buffer_resource memory_;
  IdVector<tiled::StateId, float*> states_;
};

}  // namespace tw::cpu
