#pragma once

#include <limits>

#include "model.cuh"

/// The reference: a kernel for each operator and a thread for each result, with float32
/// activations. It shares no code with the tasks, and reads the weights as they were before
/// packing.
namespace decoder {
namespace plain {

static __global__ void widen(const __half* from, float* to, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) to[i] = from[i];
}

static __global__ void normalise(const float* from, float* to, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float squares = 0;
  for (int k = 0; k < count; ++k) squares += from[k] * from[k];
  if (i < count) to[i] = from[i] / sqrtf(squares / count + kEpsilon);
}

static __global__ void multiply(const __half* matrix, int rows, int columns, const float* x,
                                float* y, bool adds) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows) return;
  float sum = adds ? y[row] : 0;
  for (int k = 0; k < columns; ++k) sum += float(matrix[std::size_t(row) * columns + k]) * x[k];
  y[row] = sum;
}

/// A block for each head of `projected`, and a thread for each pair.
static __global__ void rotate_and_append(float* projected, int group, int position, __half* keys,
                                         __half* values, std::size_t head_elements) {
  const int role = blockIdx.x % (group + 2);
  float* pair = projected + blockIdx.x * kHeadSize + 2 * threadIdx.x;
  if (role <= group) {
    const double angle = position * pow(double{kRotaryBase}, -2.0 * threadIdx.x / kHeadSize);
    const float first = pair[0];
    pair[0] = first * cos(angle) - pair[1] * sin(angle);
    pair[1] = first * sin(angle) + pair[1] * cos(angle);
  }
  if (role < group) return;
  __half* stored = (role == group ? keys : values) + blockIdx.x / (group + 2) * head_elements +
                   position * kHeadSize + 2 * threadIdx.x;
  stored[0] = pair[0];
  stored[1] = pair[1];
}

/// A block for each query head, and a thread for each of its elements.
static __global__ void attend(const float* projected, int group, int position, const __half* keys,
                              const __half* values, std::size_t head_elements, float* attended) {
  const int kv_head = blockIdx.x / group;
  const float* query = projected + (kv_head * (group + 2) + blockIdx.x % group) * kHeadSize;
  const auto score = [&](int token) {
    const __half* key = keys + kv_head * head_elements + token * kHeadSize;
    float sum = 0;
    for (int k = 0; k < kHeadSize; ++k) sum += query[k] * float(key[k]);
    return sum / sqrtf(kHeadSize);
  };
  float most = -INFINITY;
  for (int token = 0; token <= position; ++token) most = fmaxf(most, score(token));
  float total = 0;
  float sum = 0;
  for (int token = 0; token <= position; ++token) {
    const float weight = expf(score(token) - most);
    total += weight;
    sum += weight * float(values[kv_head * head_elements + token * kHeadSize + threadIdx.x]);
  }
  attended[blockIdx.x * kHeadSize + threadIdx.x] = sum / total;
}

static __global__ void gate(const float* pairs, float* hidden, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) hidden[i] = pairs[2 * i] / (1 + expf(-pairs[2 * i])) * pairs[2 * i + 1];
}

}  // namespace plain

/// Appends the token to the cache at `position`, and returns the logits of the next.
inline std::vector<float> plain_step(const Model& model, const Cache& cache, int token,
                                     int position) {
  using namespace plain;
  using Floats = tw::cuda::Array<float>;
  const Shape& s = model.shape;
  const Floats x(s.width), normed(s.width), projected(s.projected()), attended(s.attended());
  const Floats pairs(2 * s.inner), hidden(s.inner), logits(s.vocabulary);
  const auto product = [](const Matrix& m, const Floats& from, const Floats& to, bool adds) {
    multiply<<<blocks_for(m.rows), 256>>>(m.values.data(), m.rows, m.columns, from.data(),
                                          to.data(), adds);
  };
  const auto normed_product = [&](const Matrix& matrix, const Floats& to) {
    normalise<<<blocks_for(s.width), 256>>>(x.data(), normed.data(), s.width);
    product(matrix, normed, to, false);
  };

  widen<<<blocks_for(s.width), 256>>>(model.embedding.values.data() + std::size_t(token) * s.width,
                                      x.data(), s.width);
  std::size_t cached = 0;
  for (const Layer<Matrix>& layer : model.layers) {
    __half* keys = cache.keys.data() + cached;
    __half* values = cache.values.data() + cached;
    cached += s.kv_heads * cache.head_elements();
    normed_product(layer.project, projected);
    rotate_and_append<<<s.projected() / kHeadSize, kHeadSize / 2>>>(
        projected.data(), s.group, position, keys, values, cache.head_elements());
    attend<<<s.kv_heads * s.group, kHeadSize>>>(projected.data(), s.group, position, keys, values,
                                                cache.head_elements(), attended.data());
    product(layer.mix, attended, x, true);
    normed_product(layer.gate_up, pairs);
    gate<<<blocks_for(s.inner), 256>>>(pairs.data(), hidden.data(), s.inner);
    product(layer.down, hidden, x, true);
  }
  normed_product(model.embedding, logits);
  return logits.to_host();
}

/// The tasks round activations to float16 five times in a layer, each by up to 2^-11, and those
/// errors add up like a random walk: about 0.003 over 30 layers.
inline constexpr double kTolerance = 1e-2;

/// |result - expected| / |expected|. Infinite if any is NaN.
inline double relative_error(const std::vector<float>& result, const std::vector<float>& expected) {
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(result[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : std::sqrt(error / norm);
}

}  // namespace decoder
