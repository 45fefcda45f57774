#pragma once

#include <atomic>
#include <span>

#include "targets/cpu/calls.h"
#include "tiled/place.h"

namespace tw::cpu {

/// Memory that the programs of one model use in turn.
struct Workspace {
  AlignedFloats temporaries{0, huge_pages()};
  /// The last results. Those that the caller has dropped are written again.
  std::vector<Tensor> outputs;
  RunParameters parameters;  // For the next run.
};

/// A tile program with this processor's kernels and packed weights. It can run once `weights` has
/// packed what it asks for.
class BoundProgram {
 public:
  using Probe = std::function<void(const std::string& name, const Tensor& value)>;

  /// Cuts the program into tasks for so many threads, and places its temporaries.
  BoundProgram(tiled::Program program, Weights& weights, int threads);
  /// The same work on the same weights, cut for another number of threads.
  BoundProgram(const BoundProgram& other, int threads);
  BoundProgram(BoundProgram&&) = default;

  const tiled::Program& program() const { return program_; }
  const tiled::Placement& placement() const { return placement_; }

  /// Points the buffers at one run's memory, and returns the outputs that the tasks will fill.
  NamedTensors begin_run(Workspace& workspace, std::span<const Tensor> inputs);
  void run_task(std::size_t task) const;
  /// The weights that the task reads first, if it has any. Nothing while a router has yet to
  /// choose them. Any thread may ask, during a run and until the task has ended.
  std::optional<Packed::Streams> first_weights(std::size_t task) const;

  /// What it computes in, if it is a product.
  std::optional<DType> arithmetic_of(const tiled::Operator& op) const;
  /// How many products compute in each type.
  const std::map<DType, int>& products() const { return products_; }
  /// Of the packed weights that the last run read: all but the experts that it did not use.
  std::int64_t weight_bytes() const;

  /// A whole run without the task runtime: operator by operator, with a parallel loop over its
  /// tasks. `probe`, if it is set, sees each of the model's tensors.
  NamedTensors run_in_order(Workspace& workspace, std::span<const Tensor> inputs,
                            const Probe& probe);
  /// The same, and it adds the squares of what each named weight is multiplied with.
  NamedTensors run_measuring(Workspace& workspace, std::span<const Tensor> inputs,
                             formats::Importance& importance);

 private:
  /// Calls `after` with each operator that has run.
  void run_operators(const std::function<void(tiled::OperatorId)>& after) const;
  void ask_for_packing(const tiled::Tile& whole, Weights& weights);
  void hold_constants(Weights& weights);
  void cut_into_tasks(int threads);
  /// Of a matrix with so many rows.
  std::int64_t live_rows(std::int64_t all) const;
  void multiply(Part& part, const tiled::Product& op, const FusedSteps& fused) const;

  tiled::Program program_;
  tiled::Placement placement_;
  PackedWeights packed_;
  IdVector<tiled::OperatorId, FusedSteps> fused_;
  std::vector<Packed::Streams> first_weights_;  // Of each task.
  /// How many experts a run uses, by the buffer of each GroupRows. It is 0 until that task has
  /// written its buffer, and so publishes it to the workers that wait for its experts' inputs.
  mutable std::map<tiled::BufferId, std::atomic<int>> used_experts_;
  std::vector<std::pair<tiled::BufferId, std::int64_t>> bytes_of_one_expert_;  // Of each product.
  tiled::Frame frame_;
  RunParameters parameters_;
  bool attends_in_pairs_ = false;
  std::int64_t weight_bytes_ = 0;  // Without the experts.
  std::map<DType, int> products_;
};

}  // namespace tw::cpu
