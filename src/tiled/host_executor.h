#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "tiled/frame.h"
#include "tiled/lower.h"
#include "tiled/schedule.h"

namespace tw::tiled {

/// A decoder's keys and values, by layer, head, sequence and position.
struct HostCache {
  using Key = std::tuple<int, std::int64_t, int, std::int64_t>;
  std::map<Key, Tensor> keys, values;
  /// After each token: by state, head or channel, sequence and position.
  std::map<Key, std::vector<double>> states;
  std::vector<Place> places;  // Of the next run's rows.
};

using ReadView = std::function<Tensor(const View&)>;

/// Rows times so many columns of a weight, in place of the interpreter's product.
using Multiply =
    std::function<Tensor(const Tensor& rows, const Product::Columns& first, std::int64_t columns)>;

/// A tile's result on the reference interpreter. It must not touch a cache.
Tensor evaluate_on_host(const Program& program, const Frame& frame, const Tile& tile,
                        const Multiply& multiply = {});

/// Runs any tile program on the reference interpreter, one task at a time, in a legal order that
/// `seed` picks. Temporaries start as NaN and lie where they were placed. So this shows a fault in
/// lowering, tiling, placing or scheduling, with no need for the target or its kernels.
NamedTensors run_on_host(const Program& program, const Placement& placement,
                         const Schedule& schedule, const WeightSource& weights,
                         std::span<const Tensor> inputs, std::uint64_t seed,
                         HostCache* cache = nullptr);

}  // namespace tw::tiled
