#pragma once

#include <memory>
#include <vector>

#include "tiled/pages.h"

namespace tw::generate {

/// A hold on one of a target's states. Once nobody holds it, it is used again.
using State = std::shared_ptr<const tiled::StateId>;

/// Hands out the states of a model's recurrent layers. It has to outlive them.
class StatePool {
 public:
  explicit StatePool(tiled::StateStore& store) : store_(store) {}
  StatePool(const StatePool&) = delete;
  StatePool& operator=(const StatePool&) = delete;

  std::int64_t state_bytes() const { return store_.state_bytes(); }
  std::int64_t held() const { return made_ - std::ssize(free_); }
  bool has_free() const { return !free_.empty(); }

  /// Throws Error if there is no memory for it.
  void grow() {
    free_.reserve(made_ + 1);  // So that giving a state back cannot fail.
    free_.push_back(store_.add_state());
    ++made_;
  }
  /// Null unless one is free. Its contents are undefined.
  State take() {
    if (free_.empty()) return nullptr;
    State state(new tiled::StateId(free_.back()), [this](const tiled::StateId* id) {
      free_.push_back(*id);
      delete id;
    });
    free_.pop_back();
    return state;
  }

 private:
  tiled::StateStore& store_;
  std::vector<tiled::StateId> free_;
  std::int64_t made_ = 0;
};

}  // namespace tw::generate
