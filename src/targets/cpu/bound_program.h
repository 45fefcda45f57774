#pragma once

#include <span>

#include "targets/cpu/expression.h"
#include "targets/cpu/page_cache.h"
#include "targets/cpu/weights.h"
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

  BoundProgram(tiled::Program program, tiled::Placement placement, Weights& weights);

  const tiled::Program& program() const { return program_; }

  /// Points the buffers at one run's memory, and returns the outputs that the tasks will fill.
  NamedTensors begin_run(Workspace& workspace, std::span<const Tensor> inputs);
  void run_task(std::size_t task) const;
  /// The weights that the task reads first, if it has any.
  const Packed::Streams& first_weights(std::size_t task) const { return tiles_[task].weights; }

  /// What it computes in, if it is a product.
  std::optional<DType> arithmetic_of(const tiled::Operator& op) const;
  /// How many products compute in each type.
  const std::map<DType, int>& products() const { return products_; }
  /// Of the packed weights, all of which a run reads.
  std::int64_t weight_bytes() const { return weight_bytes_; }

  /// A whole run without the task runtime: operator by operator, with a parallel loop over its
  /// tasks. `probe`, if it is set, sees each of the model's tensors.
  NamedTensors run_in_order(Workspace& workspace, std::span<const Tensor> inputs,
                            const Probe& probe);

 private:
  /// What a task would otherwise work out each time.
  struct BoundTile {
    tiled::Tile tile;
    FusedSteps fused = {};
    Packed::Streams weights = {};
    /// If it is part of one matrix times weights: the rows of that, and the first of its own.
    std::int64_t all_rows = 0;
    std::int64_t first_row = 0;
  };

  void hold_constants(Weights& weights);
  std::int64_t live_rows(const BoundTile& bound) const;
  void multiply(const tiled::Product& op, const BoundTile& bound) const;
  void append(const tiled::Append& op, const tiled::View& cache) const;
  void attend(const tiled::PagedAttention& op, const tiled::View& out) const;
  kernels::PagedHead head_of(const tiled::View& cache, std::int64_t index) const;
  std::span<std::byte* const> pages_of(const tiled::View& cache, const tiled::Place& place) const;
  void gather(const tiled::Gather& op, const tiled::View& out) const;
  void interpret(const tiled::Interpret& op, const tiled::View& out,
                 const graph::Origin& origin) const;

  tiled::Program program_;
  tiled::Placement placement_;
  IdVector<tiled::WeightId, Weights::Shared> packed_;
  std::vector<BoundTile> tiles_;
  tiled::Frame frame_;
  RunParameters parameters_;
  bool attends_in_pairs_ = false;
  std::int64_t weight_bytes_ = 0;
  std::map<DType, int> products_;
};

}  // namespace tw::cpu
