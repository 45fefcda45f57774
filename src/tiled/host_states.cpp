#include "tiled/host_states.h"

#include <numeric>

namespace tw::tiled {
namespace {

/// The state after a token, which starts as the one before it.
std::vector<double>& next_state(HostCache& cache, int index, std::int64_t part, const Place& place,
                                std::int64_t size) {
  return cache.states[{index, part, place.sequence, place.position}] =
             place.position == 0
                 ? std::vector<double>(size)
                 : cache.states.at({index, part, place.sequence, place.position - 1});
}

}  // namespace

Tensor convolve_on_host(const CausalConv& op, const Tensor& x, const Tensor& taps,
                        HostCache& cache) {
  const std::int64_t channels = x.shape()[1];
  const std::int64_t count = taps.shape()[0];
  std::vector<double> sums(x.count());
  for (std::int64_t i = 0; i < x.count(); ++i) {
    const auto [row, channel] = std::div(i, channels);
    std::vector<double>& last =
        next_state(cache, op.form.state, op.first_channel + channel, cache.places[row], count);
    last.erase(last.begin());
    last.push_back(x.span<float>()[i]);
    for (std::int64_t tap = 0; tap < count; ++tap)
      sums[i] += last[tap] * taps.span<float>()[tap * channels + channel];
  }
  return Tensor::from(x.type(), sums);
}

Tensor attend_linearly_on_host(const LinearAttention& op, const ReadView& read, HostCache& cache) {
  const Shape& shape = op.value.shape();
  const std::int64_t depth = op.key.extent(3);
  std::vector<double> results;
  for (std::int64_t i = 0; i < shape[0] * shape[1] * shape[2]; ++i) {
    const Box at{{i / shape[2] / shape[1], 1}, {i / shape[2] % shape[1], 1}, {i % shape[2], 1}};
    const auto own = [&](const View& view) { return read(view.within(at)).to<double>(); };
    const std::int64_t head =
        (op.first_head[0] + at[0].first) * kMaxElements + op.first_head[1] + at[1].first;
    std::vector<double>& state =
        next_state(cache, op.form.state, head, cache.places[at[2].first], shape[3] * depth);
    const std::vector<double> query = own(op.query);
    const std::vector<double> key = own(op.key);
    const double decay = own(op.decay)[0];
    for (double& kept : state) kept *= decay;
    double* column = state.data();
    for (double value : own(op.value)) {
      if (op.rate)
        value =
            own(*op.rate)[0] * (value - std::inner_product(key.begin(), key.end(), column, 0.0));
      for (std::int64_t k = 0; k < depth; ++k) column[k] += key[k] * value;
      results.push_back(std::inner_product(query.begin(), query.end(), column, 0.0));
      column += depth;
    }
  }
  return Tensor::from({DType::kF32, shape}, results);
}

}  // namespace tw::tiled
