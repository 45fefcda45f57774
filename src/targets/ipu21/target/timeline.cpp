#include "targets/ipu21/target/timeline.h"

#include <algorithm>

namespace tw::ipu {

void Timeline::compute(Tile tile, Price price) {
  Work& work = since_barrier_[index_of(tile)];
  work.compute += price.cycles;
  work.assumed += price;
}

Cycles Timeline::join() {
  const Work last =
      std::ranges::max(since_barrier_, {}, [](const Work& w) { return w.compute + w.patching; });
  timing_.critical_path.compute += last.compute;
  timing_.critical_path.patching += last.patching;
  timing_.assumed += last.assumed;
  for (Work& work : since_barrier_) {
    timing_.average_tile.compute += work.compute;
    timing_.average_tile.patching += work.patching;
    work = {};
  }
  return last.compute + last.patching;
}

void Timeline::exchange(const std::function<Cycles(Tile)>& row_length) {
  const Cycles unpatched = std::ranges::max(since_barrier_, {}, &Work::compute).compute;
  const Cycles arrival = join();
  Cycles horizon = 0;
  for (std::size_t tile = 0; tile < since_barrier_.size(); ++tile) {
    const Cycles length = row_length(static_cast<Tile>(tile));
    horizon = std::max(horizon, length);
    timing_.average_tile.exchange += length;
  }
  timing_.critical_path.exchange += horizon;
  timing_.critical_path.waiting += barrier_cycles_;
  timing_.phases.push_back({horizon, arrival - unpatched});
}

Timing Timeline::finish() && {
  join();
  const Timing::Split& path = timing_.critical_path;
  timing_.total = path.compute + path.exchange + path.patching + path.waiting;
  Timing::Split& mean = timing_.average_tile;
  for (Cycles* part : {&mean.compute, &mean.exchange, &mean.patching})
    *part /= std::ssize(since_barrier_);
  mean.waiting = timing_.total - mean.compute - mean.exchange - mean.patching;
  return timing_;
}

}  // namespace tw::ipu
