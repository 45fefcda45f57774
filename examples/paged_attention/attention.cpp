#include "paged_attention/attention.h"

#include <cmath>
#include <limits>
#include <numeric>
#include <random>

namespace paged_attention {
namespace {

constexpr std::size_t kPageValues = kPageTokens * kHeadSize;
constexpr float kPoison = std::numeric_limits<float>::quiet_NaN();

std::vector<float> normal_values(std::size_t count, std::mt19937& rng) {
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(rng);
  return values;
}

std::vector<double> dense_attention(const float* query, Cache keys, Cache values) {
  std::vector<double> weights;
  for (std::size_t key = 0; key < keys.size(); key += kHeadSize) {
    const double dot = std::inner_product(query, query + kHeadSize, &keys[key], 0.0);
    weights.push_back(std::exp(dot / std::sqrt(double{kHeadSize})));
  }
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<double> output(kHeadSize);
  for (std::size_t i = 0; i < values.size(); ++i) {
    output[i % kHeadSize] += weights[i / kHeadSize] / sum * values[i];
  }
  return output;
}

}  // namespace

Attention::Attention(std::size_t sequences, std::size_t groups, std::uint32_t seed)
    : key_cache_(groups * kGroupPages * kPageValues, kPoison), value_cache_(key_cache_) {
  std::mt19937 rng(seed);
  std::vector<std::size_t> groups_of(sequences, 1);
  for (std::size_t group = sequences; group < groups; ++group) {
    ++groups_of[std::min(rng() % sequences, rng() % sequences)];  // Some long, and some short.
  }
  std::vector<std::uint32_t> free_pages(groups * kGroupPages);
  std::iota(free_pages.begin(), free_pages.end(), 0);
  std::ranges::shuffle(free_pages, rng);

  for (const std::size_t count : groups_of) {
    const std::size_t size = (count * kGroupTokens - rng() % kGroupTokens) * kHeadSize;
    Sequence& sequence = sequences_.emplace_back();
    sequence.queries = normal_values(kHeads * kHeadSize, rng);
    sequence.keys = normal_values(size, rng);
    sequence.values = normal_values(size, rng);
    sequence.output.assign(kHeads * kHeadSize, kPoison);
    for (std::size_t first = 0; first < size; first += kPageValues) {
      const std::uint32_t page = sequence.block_table.emplace_back(free_pages.back());
      free_pages.pop_back();
      const std::size_t used = std::min(kPageValues, size - first);
      std::copy_n(&sequence.keys[first], used, &key_cache_[page * kPageValues]);
      std::copy_n(&sequence.values[first], used, &value_cache_[page * kPageValues]);
    }
  }
}

double Attention::take_error() {
  double worst = 0;
  for (Sequence& sequence : sequences_) {
    for (std::size_t row = 0; row < kHeads * kHeadSize; row += kHeadSize) {
      const std::vector<double> expected =
          dense_attention(&sequence.queries[row], sequence.keys, sequence.values);
      for (std::size_t i = 0; i < kHeadSize; ++i) {
        const double error =
            std::abs(expected[i] - std::exchange(sequence.output[row + i], kPoison));
        worst =
            std::isnan(error) ? std::numeric_limits<double>::infinity() : std::max(worst, error);
      }
    }
  }
  return worst;
}

}  // namespace paged_attention
