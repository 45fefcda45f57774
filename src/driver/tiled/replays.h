#pragma once

#include <map>

#include "report/scaling.h"
#include "targets/cpu/executable.h"

namespace tw::driver {

/// The programs that some work on the cpu target ran, kept so that their tasks can be timed again.
class Replays {
 public:
  /// A program that runs several times is timed once, on its last inputs.
  void add(const std::shared_ptr<cpu::Executable>& executable, std::span<const Tensor> inputs,
           const cpu::RunParameters& parameters);

  double parallelism() const;
  /// It cuts the programs again for each number of cores.
  std::vector<report::Prediction> predictions(std::span<const cpu::Weights::Shared> weights) const;

 private:
  struct Replay {
    int runs = 0;
    std::vector<Tensor> inputs;
    std::vector<tiled::Place> places;
    cpu::RunParameters parameters;
  };

  std::map<std::shared_ptr<cpu::Executable>, Replay> replays_;
};

}  // namespace tw::driver
