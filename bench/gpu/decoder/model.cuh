#pragma once

#include <cuda_fp16.h>
#include <tilewright/cuda/array.h>

#include <cmath>
#include <cstdint>

/// A Llama-shaped decoder with seeded float16 weights. Each norm's own weights are taken as folded
/// into the matrix after it, and the rotary embedding turns neighbouring pairs.
namespace decoder {

inline constexpr int kHeadSize = 64;
inline constexpr float kEpsilon = 1e-5f;
inline constexpr float kRotaryBase = 10000;

/// `width` and `inner` are multiples of 32, and `vocabulary` of 8. A group has 8 heads at most.
struct Shape {
  int width;
  int layers;
  int kv_heads;
  int group;  // Query heads that share a key and value head.
  int inner;
  int vocabulary;

  /// For each key and value head: its group's queries, its key, and its value.
  int projected() const { return kv_heads * (group + 2) * kHeadSize; }
  int attended() const { return kv_heads * group * kHeadSize; }
};

inline constexpr Shape kSmolLm2_135M{576, 30, 3, 3, 1536, 49152};
inline constexpr Shape kLlama32_1B{2048, 16, 8, 4, 8192, 128256};

/// Evenly spread, with this standard deviation.
static __global__ void fill_with_noise(__half* values, std::size_t count, float deviation,
                                       std::uint64_t stream) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  std::uint64_t bits = (stream << 36) + i;
  bits = (bits ^ bits >> 31) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 29) * 0xD6E8FEB86659FD93;
  bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93;
  if (i < count) values[i] = ((bits >> 40) * 0x1p-23f - 1) * 1.7320508f * deviation;
}

inline unsigned blocks_for(std::size_t threads) { return (threads + 255) / 256; }

inline tw::cuda::Array<__half> noise(std::size_t count, float deviation, std::uint64_t stream) {
  tw::cuda::Array<__half> values(count);
  fill_with_noise<<<blocks_for(count), 256>>>(values.data(), count, deviation, stream);
  tw::cuda::check(cudaDeviceSynchronize(), "drawing random values");
  return values;
}

/// Row after row.
struct Matrix {
  int rows;
  int columns;
  tw::cuda::Array<__half> values;

  Matrix(int rows, int columns, std::uint64_t stream)
      : rows(rows),
        columns(columns),
        values(noise(std::size_t(rows) * columns, 1 / std::sqrt(float(columns)), stream)) {}
};

template <class AnyMatrix>
struct Layer {
  AnyMatrix project;
  AnyMatrix mix;      // From the heads back to the model's width.
  AnyMatrix gate_up;  // Each row of the gate, and then its row of the up projection.
  AnyMatrix down;
};

struct Model {
  Shape shape;
  Matrix embedding;  // Which also makes the logits.
  std::vector<Layer<Matrix>> layers;

  Model(const Shape& s, unsigned seed) : shape(s), embedding(s.vocabulary, s.width, seed << 12) {
    std::uint64_t stream = seed << 12;
    for (int i = 0; i < s.layers; ++i) {
      layers.push_back({{s.projected(), s.width, ++stream},
                        {s.width, s.attended(), ++stream},
                        {2 * s.inner, s.width, ++stream},
                        {s.width, s.inner, ++stream}});
    }
  }
};

/// Each is [layer][key and value head][position][kHeadSize], and starts as if tokens had filled it.
struct Cache {
  int positions;
  tw::cuda::Array<__half> keys;
  tw::cuda::Array<__half> values;

  Cache(const Shape& shape, int positions, unsigned seed)
      : positions(positions),
        keys(noise(std::size_t(shape.layers) * shape.kv_heads * head_elements(), 1,
                   (seed << 12) + 4000)),
        values(noise(keys.size(), 1, (seed << 12) + 4001)) {}

  std::size_t head_elements() const { return std::size_t(positions) * kHeadSize; }
};

}  // namespace decoder
