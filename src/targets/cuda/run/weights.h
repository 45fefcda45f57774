#pragma once

#include "targets/cuda/binding.h"
#include "targets/cuda/run/gpu.h"
#include "tiled/weight_formats.h"

namespace tw::gpu {

/// A model's weights, which the programs for all its input shapes share. Each goes to the device
/// when a program first needs it, and stays where it came from for the check of first runs.
class Weights {
 public:
  struct Held {
    Bytes bytes;
    MatrixAt matrix = {};  // If it is one.
  };
  using Shared = std::shared_ptr<const Held>;

  Weights(NamedTensors weights, formats::Quantizer quantizer)
      : weights_(std::move(weights)), quantizer_(std::move(quantizer)) {}

  const formats::Quantizer& quantizer() const { return quantizer_; }

  /// It refers to this object.
  tiled::WeightSource source() const;
  /// As cpu::Weights::adopt_matrices.
  void adopt_matrices(graph::Graph& graph, bool may_add);

  /// In memory. One that was in its file also stays there.
  Tensor on_host(const tiled::Buffer& constant) const;

  // What has no name is found again by its contents, for as long as some program holds it.
  Shared on_device(const tiled::Buffer& constant);
  Shared packed(const tiled::Program& program, tiled::WeightId id, std::int64_t inner);

 private:
  Shared find_or_add(const std::string& key, bool is_named, const std::function<Held()>& make);

  NamedTensors weights_;
  formats::Quantizer quantizer_;
  std::map<std::string, std::weak_ptr<const Held>> held_;
  std::vector<Shared> kept_;  // Those with names.
};

}  // namespace tw::gpu
