#pragma once

#include "model.cuh"

/// Weights in the order in which tensor cores take them.
///
/// A *tile* is eight rows. It is stored as *units* of 32 columns, in which lane `l` of a warp finds
/// its 16 bytes at place `l`: row l / 4, from column l % 4 * 8 on.
namespace decoder {

inline constexpr int kTileRows = 8;
inline constexpr int kUnitColumns = 32;

static __global__ void pack_tiles(const uint4* from, uint4* to, std::size_t count, int units) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const std::size_t row = i / 32 / units * kTileRows + i % 32 / 4;
  if (i < count) to[i] = from[(row * units + i / 32 % units) * 4 + i % 4];
}

struct Packed {
  int tiles;
  int units;  // In each tile.
  tw::cuda::Array<uint4> lanes;

  explicit Packed(const Matrix& matrix)
      : tiles(matrix.rows / kTileRows),
        units(matrix.columns / kUnitColumns),
        lanes(matrix.values.size() / 8) {
    pack_tiles<<<blocks_for(lanes.size()), 256>>>(
        reinterpret_cast<const uint4*>(matrix.values.data()), lanes.data(), lanes.size(), units);
    tw::cuda::check(cudaDeviceSynchronize(), "packing weights");
  }
};

/// It refers to the model.
struct PackedModel {
  Shape shape;
  std::span<const __half> embedding;
  Packed logits;
  std::vector<Layer<Packed>> layers;

  explicit PackedModel(const Model& model)
      : shape(model.shape), embedding(model.embedding.values.span()), logits(model.embedding) {
    for (const Layer<Matrix>& l : model.layers) {
      layers.push_back({Packed(l.project), Packed(l.mix), Packed(l.gate_up), Packed(l.down)});
    }
  }
};

}  // namespace decoder
