#pragma once

#include <list>

#include "driver/options.h"
#include "driver/resident.h"
#include "targets/cpu/executable.h"

namespace tw::driver {

/// One model's packed weights, the threads, and the programs that have been recorded for them.
class CpuEngine {
 public:
  /// Tells programs apart.
  struct Key {
    graph::InputTypes types;  // Of the graph's first inputs. The others are weights.
    graph::Decisions decisions = {};
    std::optional<Tensor> mask = {};  // If padding is skipped.
    const void* piece = nullptr;      // Tells the pieces of a model apart.

    bool operator==(const Key&) const = default;
  };

  CpuEngine(NamedTensors weights, Options options, cpu::Weights::Policy policy = {});

  cpu::Weights& weights() { return weights_; }
  Runtime& runtime() { return crew_->runtime; }

  /// Compiles `make_graph()`, unless it has kept that program. Valid until the next call.
  cpu::Executable& executable(const Key& key, const std::function<graph::Graph()>& make_graph,
                              const Poll& poll);
  NamedTensors run(cpu::Executable& executable, std::span<const Tensor> inputs, const Poll& poll,
                   const cpu::RunParameters& parameters = {});
  NamedTensors run_probed(cpu::Executable& executable, std::span<const Tensor> inputs,
                          const cpu::BoundProgram::Probe& probe);

  /// Times all runs in `work` as one.
  NamedTensors timed(const std::function<NamedTensors()>& work);

  /// Keeps `cached_shapes` programs for each of so many pieces.
  void expect_pieces(int count) { pieces_ = count; }
  void replace_threads();

  // Of the last run.
  const Swimlane& swimlane() const;
  double seconds() const { return run_time_.count(); }

 private:
  struct Recorded {
    Key key;
    std::unique_ptr<cpu::Executable> executable;
  };
  struct Crew {
    explicit Crew(const Options& options);

    std::list<Recorded> recorded;  // The most recently used first.
    Runtime runtime;
  };

  tiled::Program lower(const graph::Graph& graph, std::size_t inputs, const Poll& poll);
  std::unique_ptr<cpu::Executable> compile(tiled::Program program, const Poll& poll);

  const Options options_;
  cpu::Weights weights_;
  cpu::Workspace workspace_;
  std::unique_ptr<Crew> crew_;
  std::int64_t pieces_ = 1;
  bool is_timing_ = false;
  Swimlane swimlane_;
  std::chrono::duration<double> run_time_{};
};

}  // namespace tw::driver
