#pragma once

#include "targets/cuda/run/program_memory.h"
#include "tiled/host_executor.h"

namespace tw::gpu {

/// The host's side of one run: copies of buffers, each fetched when it is first read.
class Mirror {
 public:
  Mirror(const tiled::Program& program, const ProgramMemory& memory, Gpu& gpu,
         const Weights& weights, std::span<const Tensor> inputs);

  Tensor read(const tiled::View& view);
  /// What the reference interpreter makes of the operator's operands, as they are now.
  Tensor evaluate(const tiled::Operator& op, const tiled::Box& box = {},
                  const tiled::Multiply& multiply = {});

  /// Runs a stage of the host's, and uploads what later launches need of it.
  void run(const Stage& stage);
  /// The device has run these operators.
  void note_launch(const Stage& stage);
  /// Frees what can be fetched again.
  void trim();

  NamedTensors outputs();

 private:
  const Tensor& fetch(tiled::BufferId id);

  const tiled::Program& program_;
  const ProgramMemory& memory_;
  Gpu& gpu_;
  const Weights& weights_;
  std::span<const Tensor> inputs_;

  std::map<tiled::BufferId, Tensor> copies_;
  std::vector<bool> written_by_device_;  // By buffer: whether the device wrote to it last.
  tiled::Frame frame_;
};

}  // namespace tw::gpu
