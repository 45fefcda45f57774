#pragma once

#include "targets/cuda/run/weights.h"

namespace tw::gpu {

/// Where a program's buffers are on the device. Its inputs and its rows' places are one block, so
/// that one copy uploads them, and the token loop can swap them.
class ProgramMemory {
 public:
  /// Uploads the weights that are not there yet.
  ProgramMemory(const Plan& plan, Gpu& gpu, Weights& weights);

  const Locations& locations() const { return locations_; }
  /// Whether an operator from that one on reads or writes it on the device.
  bool is_needed_after(tiled::BufferId buffer, std::size_t op) const { return ends_[buffer] > op; }
  /// Of the packed weights, all of which a run reads.
  std::int64_t weight_bytes() const { return weight_bytes_; }

  std::byte* input_block() const { return input_block_; }
  std::int64_t input_bytes() const { return input_bytes_; }
  /// Adds one run's block to `bytes`.
  void append_inputs(std::span<const Tensor> inputs, std::span<const RowPlace> places,
                     std::vector<std::byte>& bytes) const;

 private:
  bool is_on_device(tiled::BufferId buffer) const { return is_needed_after(buffer, 0); }
  void hold_constants(const Plan& plan, Weights& weights);

  Locations locations_;
  IdVector<tiled::BufferId, std::size_t> ends_;  // Past its last operator on the device.
  std::vector<Weights::Shared> held_;
  std::shared_ptr<const Bytes> workspace_;
  std::int64_t weight_bytes_ = 0;

  std::byte* input_block_ = nullptr;
  std::int64_t input_bytes_ = 0;
  std::map<int, std::int64_t> input_offsets_;  // By index. The places come first.
};

}  // namespace tw::gpu
