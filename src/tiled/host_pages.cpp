#include "tiled/host_pages.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "reference/interpreter.h"
#include "support/overloaded.h"

namespace tw::tiled {
namespace {

HostCache::Key key_in(const Program& program, const View& heads, std::int64_t head,
                      const Place& place) {
  return {program.buffers[heads.buffer].index, heads.layout.offset + head, place.sequence,
          place.position};
}

Tensor attend_to_all(const graph::CachedAttention& form, const Tensor& query,
                     const std::vector<Tensor>& keys, const std::vector<Tensor>& values) {
  return reference::evaluate(graph::Attention{.scale = form.scale, .soft_cap = form.soft_cap},
                             {{query, reference::evaluate(graph::Concat{2}, keys),
                               reference::evaluate(graph::Concat{1}, values)}});
}

/// One row of the result of a PagedAttention whose keys are split.
Tensor attend_to_part(const graph::CachedAttention& form, const Tensor& query,
                      const std::vector<Tensor>& keys, const std::vector<Tensor>& values,
                      std::int64_t width) {
  const std::int64_t group = query.shape()[2];
  const std::int64_t size = width / group - 2;
  std::vector<double> result(width);
  for (std::int64_t member = 0; member < group; ++member) {
    const Tensor own = query.part(member * query.shape()[3], query.shape()[3]);
    std::vector<double> scores;
    double& largest = result[member * (size + 2) + size + 1] =
        -std::numeric_limits<double>::infinity();
    for (const Tensor& key : keys) {
      const std::span<const float> q = own.span<float>();
      const double score =
          form.scale * std::inner_product(q.begin(), q.end(), key.span<float>().begin(), 0.0);
      scores.push_back(form.soft_cap > 0 ? form.soft_cap * std::tanh(score / form.soft_cap)
                                         : score);
      largest = std::max(largest, scores.back());
    }
    for (std::size_t key = 0; key < keys.size(); ++key) {
      for (std::int64_t i = 0; i <= size; ++i) {
        result[member * (size + 2) + i] +=
            std::exp(scores[key] - largest) * (i < size ? values[key].span<float>()[i] : 1);
      }
    }
  }
  return Tensor::from({DType::kF32, {width}}, result);
}

}  // namespace

Tensor read_heads(const ReadView& read, const View& view, const std::vector<HeadStep>& steps,
                  std::int64_t first_row) {
  const auto by_row = [&](const View& angles) {
    Shape shape(view.rank(), 1);
    shape[1] = view.extent(1);
    shape.back() = angles.extent(1);
    return read(angles.within({{first_row, shape[1]}})).reshaped(shape);
  };
  Tensor x = read(view);
  for (const HeadStep& step : steps) {
    x = match(
        step,
        [&](const Product::LeftNorm& norm) {
          return reference::evaluate(norm.form, {{x, read(norm.gain), read(norm.bias)}});
        },
        [&](const HeadRotation& rotation) {
          return reference::evaluate(rotation.form,
                                     {{x, by_row(rotation.cosines), by_row(rotation.sines)}});
        });
  }
  return x;
}

void append_on_host(const Program& program, const std::array<Tensor, 2>& fresh, const View& heads,
                    HostCache& cache) {
  const auto& [keys, values] = fresh;
  const std::int64_t rows = keys.shape()[1];
  const std::int64_t key_size = keys.shape()[2];
  const std::int64_t value_size = values.shape()[2];
  for (std::int64_t i = 0; i < heads.extent(0) * rows; ++i) {
    const HostCache::Key at = key_in(program, heads, i / rows, cache.places[i % rows]);
    cache.keys[at] = keys.part(i * key_size, key_size).reshaped({1, key_size, 1});
    cache.values[at] = values.part(i * value_size, value_size).reshaped({1, 1, value_size});
  }
}

Tensor attend_to_pages(const Program& program, const PagedAttention& op, const Shape& shape,
                       const ReadView& read, HostCache& cache) {
  const auto fresh = [&](int i) { return read_heads(read, op.fresh[i].x, op.fresh[i].steps); };
  if (!op.fresh.empty()) append_on_host(program, {fresh(0), fresh(1)}, op.cache, cache);
  const auto firsts = op.first_keys ? read(*op.first_keys).to<std::int64_t>()
                                    : std::vector<std::int64_t>(cache.places.size());
  std::vector<Tensor> results;
  for (std::int64_t i = 0; i < shape[0] * shape[1]; ++i) {
    const std::int64_t head = i / shape[1];
    const std::int64_t row = i % shape[1];
    const Place own = cache.places[op.first_row + row];
    const Tensor query = read_heads(read, op.query.within({{head, 1}, {row, 1}}), op.query_steps,
                                    op.first_row + row);
    for (std::int64_t part = 0; part < (op.parts ? shape[2] : 1); ++part) {
      std::vector<Tensor> keys;
      std::vector<Tensor> values;
      for (Place at{own.sequence, firsts[op.first_row + row]}; at.position <= own.position;
           ++at.position) {
        if (op.parts && at.position / op.parts->run % op.parts->count != op.parts->first + part)
          continue;
        keys.push_back(cache.keys.at(key_in(program, op.cache, head, at)));
        values.push_back(cache.values.at(key_in(program, op.cache, head, at)));
      }
      if (op.sinks) {
        const Tensor whole =
            attend_to_part(op.form, query, keys, values, shape[2] * (shape[3] + 2));
        results.push_back(merge_parts(whole.reshaped({1, 1, 1, whole.count()}),
                                      {1, 1, shape[2], shape[3]},
                                      read(op.sinks->within({{head, 1}}))));
        continue;
      }
      results.push_back(op.parts ? attend_to_part(op.form, query, keys, values, shape[3])
                                 : attend_to_all(op.form, query, keys, values));
    }
  }
  return reference::evaluate(graph::Concat{0}, results);
}

Tensor merge_parts(const Tensor& parts, const Shape& shape, const std::optional<Tensor>& sinks) {
  const std::int64_t size = shape[3];
  const std::int64_t count = parts.shape()[2];
  const std::int64_t width = parts.shape()[3];
  std::vector<double> result(element_count(shape));
  for (std::int64_t query = 0; query < std::ssize(result) / size; ++query) {
    const auto at = [&](std::int64_t part, std::int64_t i) {
      const std::int64_t row = query / shape[2] * count + part;
      return parts.span<float>()[row * width + query % shape[2] * (size + 2) + i];
    };
    float largest = at(0, size + 1);
    for (int part = 0; part < count; ++part) largest = std::max(largest, at(part, size + 1));
    const auto total = [&](std::int64_t i) {
      double sum = 0;
      for (int part = 0; part < count; ++part)
        sum += at(part, i) * std::exp(at(part, size + 1) - largest);
      return sum;
    };
    const std::int64_t head = query / (shape[1] * shape[2]) * shape[2] + query % shape[2];
    const double sunk = sinks ? std::exp(sinks->span<float>()[head] - largest) : 0;
    for (std::int64_t i = 0; i < size; ++i)
      result[query * size + i] = total(i) / (total(size) + sunk);
  }
  return Tensor::from({DType::kF32, shape}, result);
}

}  // namespace tw::tiled
