#pragma once

#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

/// One decoding step of attention over a paged cache: each sequence has one query for each head,
/// and a context of its own length, scattered over pages.
namespace attention {

inline constexpr int kHeadSize = 128;
inline constexpr int kPageTokens = 16;
inline constexpr int kPageElements = kPageTokens * kHeadSize;

inline int pages_for(int tokens) { return (tokens + kPageTokens - 1) / kPageTokens; }

struct Shape {
  int kv_heads;
  int group;                  // Query heads that share a key and value head.
  std::vector<int> contexts;  // Tokens of each sequence, at least one.
};

struct Problem {
  Shape shape;
  std::vector<int> block_table;  // The sequences' pages, one sequence after another.
  std::vector<int> first_page;   // Where each sequence starts in the table.
  std::vector<__half> queries;   // [sequence][kv head][group][kHeadSize]
  std::vector<__half> keys;      // [kv head][page][kPageTokens][kHeadSize]
  std::vector<__half> values;    // Likewise.

  std::size_t head_elements() const { return block_table.size() * kPageElements; }
  std::size_t token_offset(int sequence, int kv_head, int token) const {
    const std::size_t page = block_table[first_page[sequence] + token / kPageTokens];
    return kv_head * head_elements() + page * kPageElements + token % kPageTokens * kHeadSize;
  }
};

/// Pages are shuffled, and the slots past each context hold NaN, so that using one shows.
inline Problem random_problem(const Shape& shape, unsigned seed) {
  Problem problem;
  problem.shape = shape;
  int pages = 0;
  for (const int tokens : shape.contexts) {
    problem.first_page.push_back(pages);
    pages += pages_for(tokens);
  }
  std::mt19937 random(seed);
  problem.block_table.resize(pages);
  std::iota(problem.block_table.begin(), problem.block_table.end(), 0);
  std::shuffle(problem.block_table.begin(), problem.block_table.end(), random);

  // Scores then spread over several units, so that chunks have very different maxima.
  std::vector<__half> levels(256);
  for (__half& level : levels) level = __float2half(std::normal_distribution(0.0f, 1.5f)(random));
  const auto draw = [&](std::size_t count) {
    std::vector<__half> drawn(count);
    for (std::size_t i = 0; i < count; i += 4) {
      const std::uint32_t bits = random();
      for (int byte = 0; byte < 4; ++byte) drawn[i + byte] = levels[bits >> 8 * byte & 255];
    }
    return drawn;
  };
  problem.queries = draw(shape.contexts.size() * shape.kv_heads * shape.group * kHeadSize);
  problem.keys = draw(shape.kv_heads * problem.head_elements());
  problem.values = draw(problem.keys.size());

  const __half nan = __float2half(std::numeric_limits<float>::quiet_NaN());
  for (std::size_t sequence = 0; sequence < shape.contexts.size(); ++sequence) {
    for (int token = shape.contexts[sequence]; token % kPageTokens != 0; ++token) {
      for (int head = 0; head < shape.kv_heads; ++head) {
        const std::size_t at = problem.token_offset(sequence, head, token);
        std::fill_n(&problem.keys[at], kHeadSize, nan);
        std::fill_n(&problem.values[at], kHeadSize, nan);
      }
    }
  }
  return problem;
}

/// Dense attention in float32, laid out like the queries. It shares nothing with the kernels.
inline std::vector<float> reference(const Problem& problem) {
  const Shape& shape = problem.shape;
  std::vector<float> widen(1 << 16);
  for (int bits = 0; bits < 1 << 16; ++bits) widen[bits] = __half2float(__ushort_as_half(bits));
  const auto append_row = [&](std::vector<float>& to, const __half* row) {
    for (int i = 0; i < kHeadSize; ++i) to.push_back(widen[__half_as_ushort(row[i])]);
  };

  std::vector<float> result(problem.queries.size());
  for (std::size_t head = 0; head < shape.contexts.size() * shape.kv_heads; ++head) {
    const int sequence = head / shape.kv_heads;
    const int tokens = shape.contexts[sequence];
    std::vector<float> keys, values, scores(tokens);
    for (int token = 0; token < tokens; ++token) {
      const std::size_t at = problem.token_offset(sequence, head % shape.kv_heads, token);
      append_row(keys, &problem.keys[at]);
      append_row(values, &problem.values[at]);
    }
    for (std::size_t row = head * shape.group; row < (head + 1) * shape.group; ++row) {
      std::vector<float> query;
      append_row(query, &problem.queries[row * kHeadSize]);
      for (int token = 0; token < tokens; ++token) {
        scores[token] =
            std::inner_product(query.begin(), query.end(), &keys[token * kHeadSize], 0.0f) /
            std::sqrt(float{kHeadSize});
      }
      const float most = *std::max_element(scores.begin(), scores.end());
      float sum = 0;
      for (float& score : scores) sum += score = std::exp(score - most);
      for (int token = 0; token < tokens; ++token) {
        const float weight = scores[token] / sum;
        for (int i = 0; i < kHeadSize; ++i) {
          result[row * kHeadSize + i] += weight * values[token * kHeadSize + i];
        }
      }
    }
  }
  return result;
}

/// Weights and results are each rounded to float16 once, by up to 2^-11.
inline constexpr double kTolerance = 1e-3;

/// The worst over query heads of |result - expected| / |expected|. Infinite if any is NaN.
inline double worst_error(const std::vector<__half>& result, const std::vector<float>& expected) {
  double worst = 0;
  for (std::size_t row = 0; row < expected.size(); row += kHeadSize) {
    double error = 0;
    double norm = 0;
    for (std::size_t i = row; i < row + kHeadSize; ++i) {
      error += std::pow(__half2float(result[i]) - expected[i], 2);
      norm += std::pow(expected[i], 2);
    }
    if (std::isnan(error)) return std::numeric_limits<double>::infinity();
    worst = std::max(worst, std::sqrt(error / norm));
  }
  return worst;
}

}  // namespace attention
