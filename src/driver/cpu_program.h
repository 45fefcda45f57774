#pragma once

#include <tilewright/swimlane.h>

#include <functional>
#include <memory>

#include "driver/model_source.h"

namespace tw {

/// A model on the cpu target, for inputs of any shape. One thread at a time may call it.
class CpuProgram {
 public:
  struct Options {
    int threads = 0;  // Zero is one for each core.
    /// Recorded graphs to keep, one for each set of input shapes.
    int cached_shapes = 32;
    bool swimlane = false;
  };
  struct Hooks {
    /// Called on the calling thread, some times a second. It may throw, which ends the run.
    std::function<void()> poll;
    /// Sees each of the model's tensors that a task stores. The run is then much slower.
    std::function<void(const std::string& name, const Tensor& value)> probe;
  };

  CpuProgram(ModelSource source, const Options& options);
  ~CpuProgram();

  const std::vector<graph::InputSpec>& inputs() const;
  int threads() const;

  /// Packs the weights and records the tasks for these input types, which a run would otherwise do.
  void prepare(const graph::InputTypes& input_types);
  /// Throws Error for an input that is missing or does not suit the model.
  NamedTensors run(const NamedTensors& inputs, const Hooks& hooks = {});

  /// The tasks of the last run, if Options::swimlane was set.
  const Swimlane& swimlane() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tw
