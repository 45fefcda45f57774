#include "tiled/host_executor.h"

#include <limits>

#include <cmath>
#include <numeric>

#include "graph/indexing.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/random.h"
#include "tiled/host_experts.h"
#include "tiled/host_states.h"

namespace tw::tiled {
namespace {

Tensor extremes_of(const Tensor& x) {
  const auto of = [](const graph::Op& op, const std::vector<Tensor>& operands) {
    return reference::evaluate(op, operands);
  };
  const auto largest = [&](const Tensor& y) {
    return of(graph::Pointwise{Function::kMax},
              {of(graph::Reduce{Reduction::kMax}, {y}), Tensor()});
  };
  const graph::Pointwise negate{Function::kNeg};
  return of(graph::Concat{1}, {of(negate, {largest(of(negate, {x}))}), largest(x)});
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

class Evaluator {
 public:
  Evaluator(const Program& program, const Frame& frame, HostCache* cache, Multiply multiply = {})
      : program_(program), frame_(frame), cache_(cache), multiply_(std::move(multiply)) {}

  void append(const PagedAttention::Fresh& key, const PagedAttention::Fresh& value,
              const View& cache) const {
    const Tensor keys = read_heads(key.x, key.steps, 0);
    const Tensor values = read_heads(value.x, value.steps, 0);
    const std::int64_t rows = key.x.extent(1);
    for (std::int64_t i = 0; i < cache.extent(0) * rows; ++i) {
      const HostCache::Key at = key_in(cache, i / rows, cache_->places[i % rows]);
      const std::int64_t key_size = key.x.extent(2);
      const std::int64_t value_size = value.x.extent(2);
      cache_->keys[at] = keys.part(i * key_size, key_size).reshaped({1, key_size, 1});
      cache_->values[at] = values.part(i * value_size, value_size).reshaped({1, 1, value_size});
    }
  }

  Tensor read_heads(const View& view, const std::vector<HeadStep>& steps,
                    std::int64_t first_row) const {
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

  Tensor compute(const Tile& tile) const {
    const Shape& shape = tile.out.shape();
    return match(
        tile.work, [&](const Product& op) { return multiply(op, shape); },
        [&](const Convolution& op) { return convolve(op, shape); },
        [&](const Pool& op) { return pool(op, shape); },
        [&](const Resample& op) { return resample(op, shape); },
        [&](const Recurrence& op) { return recur(op); },
        [&](const MergeParts& op) { return merge_parts(read(op.parts), shape, read(op.sinks)); },
        [&](const CausalConv& op) {
          return apply(op.epilogue, convolve_on_host(op, read(op.x), read(op.taps), *cache_),
                       shape);
        },
        [&](const LinearAttention& op) {
          return attend_linearly_on_host(
              op, [&](const View& view) { return read(view); }, *cache_);
        },
        [&](const Route& op) { return evaluate(op.form, {op.x}); },
        [&](const GroupRows& op) { return group_on_host(read(op.shares), shape[1]); },
        [&](const ExpertProduct& op) { return multiply_by_experts(op, shape); },
        [&](const MixExperts& op) {
          return apply(op.epilogue,
                       mix_on_host(op, read(op.results), read(op.groups), read(op.shares)), shape);
        },
        [&](const RunningSum& op) { return evaluate(graph::CumSum{}, {op.x}); },
        [&](const Sort& op) { return evaluate(op.form, {op.x}); },
        [&](const Scatter& op) { return scatter(op, tile.out); },
        [&](const Attention& op) { return attend(op); },
        [&](const Norm& op) {
          return evaluate(op.form, {op.x, op.gain, op.bias});
        },
        [&](const Rotation& op) {
          return evaluate(op.form, {op.x, op.cosines, op.sines});
        },
        [&](const PagedAttention& op) { return attend_to_pages(op, shape); },
        [&](const PackedAttention& op) { return attend_in_pack(op, shape); },
        [](const Append&) -> Tensor { throw InternalError("a cache is no tensor"); },
        [&](const Extremes& op) {
          return op.gives_range ? evaluate(graph::ByteRange{}, {op.x}) : extremes_of(read(op.x));
        },
        [&](const Softmax& op) { return evaluate(graph::Softmax{}, {op.x}); },
        [&](const Reduce& op) { return evaluate(graph::Reduce{op.reduction}, {op.x}); },
        [&](const Pointwise& op) { return apply(op.expression, {}, shape); },
        [&](const Copy& op) { return read(op.from); },
        [&](const Gather& op) {
          return evaluate(op.form, {op.data, op.indices})
              .part(op.first_row * shape[1], tile.out.count());
        },
        [&](const Interpret& op) { return evaluate(op.op, op.operands); });
  }

 private:
  Tensor read(const View& view) const { return frame_.read(view, program_.dtype(view)); }
  std::optional<Tensor> read(const std::optional<View>& view) const {
    return view ? std::optional(read(*view)) : std::nullopt;
  }

  Tensor evaluate(const graph::Op& op, const std::vector<View>& views) const {
    std::vector<Tensor> operands;
    operands.reserve(views.size());
    for (const View& view : views) operands.push_back(read(view));
    return reference::evaluate(op, operands);
  }

  /// Booleans are held as floats.
  Tensor apply(const Expression& expression, Tensor so_far, const Shape& shape) const {
    for (const auto& [function, arguments] : expression.steps) {
      std::vector<Tensor> operands;
      operands.reserve(arguments.size());
      for (const Expression::Argument& argument : arguments) {
        operands.push_back(match(
            argument, [&](Expression::SoFar) { return so_far; },
            [&](float number) {
              return Tensor::filled({DType::kF32, shape}, number);
            },
            [&](const View& view) { return read(view); }));
      }
      if (function == Function::kWhere) operands[0] = operands[0].cast(DType::kBool);
      so_far = reference::evaluate(graph::Pointwise{function}, operands).cast(DType::kF32);
    }
    return so_far;
  }

  /// [rows, taps, channels], with `fill` for the padding.
  Tensor windows_of(const View& image, const Windows& windows, std::int64_t rows,
                    double fill) const {
    Shape pixels;
    for (std::int64_t i = 0; i < rows * windows.taps(); ++i)
      pixels.push_back(
          windows.pixel_of(i / windows.taps(), i % windows.taps()).value_or(image.extent(0)));
    const Tensor padding = Tensor::filled({DType::kF32, {1, image.extent(1)}}, fill);
    return reference::evaluate(graph::Gather{graph::Gather::Form::kSlices, 0},
                               {{reference::evaluate(graph::Concat{0}, {{read(image), padding}}),
                                 Tensor::from({DType::kI64, {rows, windows.taps()}}, pixels)}});
  }

  Tensor pool(const Pool& op, const Shape& shape) const {
    const double fill =
        op.reduction == Reduction::kMax ? -std::numeric_limits<double>::infinity() : 0;
    Tensor terms = windows_of(op.image, op.windows, shape[0], fill);
    if (op.weights)
      terms = reference::evaluate(graph::Pointwise{Function::kMul}, {{terms, read(*op.weights)}});
    terms = read_strided(terms, transposed(terms.shape(), {0, 2, 1}));
    return apply(op.epilogue,
                 reference::evaluate(graph::Reduce{op.reduction}, {&terms, 1}).reshaped(shape),
                 shape);
  }

  /// `left` times so many of the columns.
  Tensor sums_of(const Product& op, const Tensor& left, const Product::Right& right,
                 std::int64_t count) const {
    const auto* columns = std::get_if<Product::Columns>(&right);
    if (columns == nullptr)
      return reference::evaluate(graph::MatMul{}, {{left, read(std::get<View>(right))}});
    if (multiply_) return multiply_(left, *columns, count);
    const auto& [parts, quantized, role] = program_.weights[columns->weight];
    std::vector<Tensor> operands{left};
    graph::Op product = graph::MatMul{};
    if (quantized) product = *quantized;
    if (op.rounding) {
      product = graph::IntegerMatMul{DType::kF32};
      for (const View& view : *op.rounding) operands.push_back(read(view).reshaped({}));
    }
    for (const View& part : parts) {
      Box box;
      for (int axis = 0; axis < part.rank() - 1 && !quantized; ++axis)
        box.push_back({0, part.extent(axis)});
      box.push_back({columns->first, count});
      Tensor x = read(part.within(box));
      if (part.rank() == 3) x = x.reshaped({op.inner, count});
      operands.push_back(is_float(x.dtype()) ? x.cast(DType::kF32) : x);
    }
    return reference::evaluate(product, operands);
  }

  Tensor left_of(const Product& op) const {
    if (op.norm) return evaluate(op.norm->form, {op.left, op.norm->gain, op.norm->bias});
    if (op.merged_group == 0) return read(op.left);
    const Shape shape{op.left.extent(0), op.left.extent(1), op.merged_group,
                      op.left.extent(3) / op.merged_group - 2};
    return read_strided(merge_parts(read(op.left), shape).reshaped(shape),
                        transposed(shape, {1, 0, 2, 3}))
        .reshaped({shape[1], op.inner});
  }

  Tensor multiply(const Product& op, const Shape& shape) const {
    const Tensor left = left_of(op);
    const auto product = [&](const Product::Right& right, const Expression& epilogue) {
      return apply(epilogue, sums_of(op, left, right, shape.back()), shape);
    };
    if (!op.gate) return product(op.right, op.epilogue);
    return reference::evaluate(
        graph::Pointwise{Function::kMul},
        {{product(op.right, op.epilogue), product(op.gate->right, op.gate->epilogue)}});
  }

  Tensor multiply_by_experts(const ExpertProduct& op, const Shape& shape) const {
    require_slots(read(op.groups), std::ssize(op.weights), op.routed_rows);
    const auto groups = read(op.groups).to<std::int64_t>();
    std::vector<Tensor> rows;
    for (std::int64_t slot = 0; slot < shape[0]; ++slot) {
      const auto own = [&](GroupRows::Row row) {
        return groups[row * op.groups.extent(1) + op.first_slot + slot];
      };
      const std::int64_t expert = own(GroupRows::kExpertOfSlot);
      Tensor& sums = rows.emplace_back(TensorType{DType::kF32, {1, shape[1]}});
      if (expert == GroupRows::kEmpty) continue;
      const std::int64_t row = op.has_row_for_each_slot ? slot : own(GroupRows::kRowOfSlot);
      const Product plain{op.left.within({{row, 1}}),
                          Product::Columns{op.weights[expert], op.first_column}, op.left.extent(1)};
      sums = multiply(plain, sums.shape());
      if (op.bias)
        sums = reference::evaluate(graph::Pointwise{Function::kAdd},
                                   {{sums, read(op.bias->within({{expert, 1}}))}});
    }
    return reference::evaluate(graph::Concat{0}, rows);
  }

  Tensor convolve(const Convolution& op, const Shape& shape) const {
    const Product& product = op.product;
    const Tensor windows = windows_of(product.left, op.windows, shape[0], 0);
    const std::int64_t channels = windows.shape()[2] / op.groups;
    Product::Right right = product.right;
    std::vector<Tensor> parts;
    for (std::int64_t done = 0; done < shape[1]; done += parts.back().shape()[1]) {
      std::int64_t group = 0;
      std::int64_t count = shape[1];
      if (op.groups > 1) {
        auto& [weight, first] = std::get<Product::Columns>(right);
        first = std::get<Product::Columns>(product.right).first + done;
        const std::int64_t each = program_.weights[weight].parts[0].extent(-1) / op.groups;
        group = first / each;
        count = std::min(each - first % each, shape[1] - done);
      }
      const Tensor own =
          read_strided(windows, sliced(windows.shape(), 2, group * channels, channels));
      parts.push_back(sums_of(product, own.reshaped({shape[0], product.inner}), right, count));
    }
    return apply(product.epilogue, reference::evaluate(graph::Concat{1}, parts), shape);
  }

  Tensor resample(const Resample& op, const Shape& shape) const {
    const int axis = op.x.rank() - (op.mixes_columns ? 1 : 2);
    Tensor sum({DType::kF32, shape});
    for (std::int64_t tap = 0; tap < op.positions.extent(0); ++tap) {
      const auto own = [&](const View& table) {
        return table.within({{tap, 1}, {op.first, shape[axis]}});
      };
      Tensor term =
          evaluate(graph::Gather{graph::Gather::Form::kSlices, axis}, {op.x, own(op.positions)})
              .reshaped(shape);
      if (op.weights) {
        const View weights = op.mixes_columns ? own(*op.weights) : own(*op.weights).transposed();
        term = reference::evaluate(graph::Pointwise{Function::kMul}, {{term, read(weights)}});
      }
      sum = reference::evaluate(graph::Pointwise{Function::kAdd}, {{sum, term}});
    }
    return apply(op.epilogue, sum, shape);
  }

  Tensor recur(const Recurrence& op) const {
    const Shape swapped{1, 0, 2};
    std::vector<Tensor> weights;
    weights.reserve(op.weights.size());
    for (const WeightId id : op.weights)
      weights.push_back(read(program_.weights[id].parts[0]).cast(DType::kF32));
    std::vector<Tensor> operands{
        read(op.x.permuted(swapped)), reference::evaluate(graph::Concat{1}, weights), read(op.bias),
        read(op.first_state).reshaped({op.x.extent(0), op.first_state.extent(2)})};
    if (op.lengths) {
      operands.push_back(read(*op.lengths));
      for (std::int64_t& length : operands.back().mutable_span<std::int64_t>())
        length -= op.first_step;
    }
    const Tensor states = reference::evaluate(op.form, operands);
    return read_strided(states, transposed(states.shape(), swapped));
  }

  Tensor scatter(const Scatter& op, const View& out) const {
    graph::BlockTable table = graph::block_table(op.form.places, op.data, read(op.indices));
    for (std::int64_t& start : table.starts) start /= table.block;
    const Tensor rows = Tensor::from({DType::kI64, {op.updates.extent(0), 1}}, table.starts);
    return reference::evaluate(graph::Scatter{.function = op.form.function},
                               {{read(out), rows, read(op.updates)}});
  }

  HostCache::Key key_in(const View& cache, std::int64_t head, const Place& place) const {
    return {program_.buffers[cache.buffer].index, cache.layout.offset + head, place.sequence,
            place.position};
  }

  Tensor attend_to_pages(const PagedAttention& op, const Shape& shape) const {
    if (!op.fresh.empty()) append(op.fresh[0], op.fresh[1], op.cache);
    const auto firsts = op.first_keys ? read(*op.first_keys).to<std::int64_t>()
                                      : std::vector<std::int64_t>(cache_->places.size());
    std::vector<Tensor> results;
    for (std::int64_t i = 0; i < shape[0] * shape[1]; ++i) {
      const std::int64_t head = i / shape[1];
      const std::int64_t row = i % shape[1];
      const Place own = cache_->places[op.first_row + row];
      const Tensor query =
          read_heads(op.query.within({{head, 1}, {row, 1}}), op.query_steps, op.first_row + row);
      for (std::int64_t part = 0; part < (op.parts ? shape[2] : 1); ++part) {
        std::vector<Tensor> keys;
        std::vector<Tensor> values;
        for (Place at{own.sequence, firsts[op.first_row + row]}; at.position <= own.position;
             ++at.position) {
          if (op.parts && at.position / op.parts->run % op.parts->count != op.parts->first + part)
            continue;
          keys.push_back(cache_->keys.at(key_in(op.cache, head, at)));
          values.push_back(cache_->values.at(key_in(op.cache, head, at)));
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

  Tensor attend_in_pack(const PackedAttention& op, const Shape& shape) const {
    std::vector<Tensor> results;
    for (std::int64_t row = 0; row < shape[1]; ++row) {
      const Place own = cache_->places[op.first_row + row];
      const Box sequence{{0, shape[0]},
                         {op.first_row + row - own.position,
                          std::ranges::count(cache_->places, own.sequence, &Place::sequence)}};
      std::vector<View> operands{op.query.within({{0, shape[0]}, {row, 1}}),
                                 op.key.within(sequence).transposed(), op.value.within(sequence)};
      if (op.bias) {
        Strided& bias = operands.emplace_back(*op.bias).layout;
        bias.offset += bias.shape[2] / 2 + own.position;
        bias.shape[2] = sequence[1].count;
        bias.strides[2] = -1;
      }
      const graph::Attention form{.scale = op.form.scale,
                                  .past = own.position,
                                  .before = op.form.reach,
                                  .after = op.form.reach};
      results.push_back(evaluate(form, operands));
    }
    return reference::evaluate(graph::Concat{1}, results);
  }

  Tensor attend(const Attention& op) const {
    std::vector<Tensor> operands{read(op.query), read(op.key.transposed()), read(op.value)};
    operands.push_back(op.mask ? read(*op.mask) : Tensor());
    if (op.keep) operands.push_back(read(*op.keep).cast(DType::kBool));
    return reference::evaluate(op.form, operands);
  }

  const Program& program_;
  const Frame& frame_;
  HostCache* cache_;
  Multiply multiply_;
};

class HostExecutor {
 public:
  HostExecutor(const Program& program, const Placement& placement, const WeightSource& weights,
               std::span<const Tensor> inputs, HostCache* cache)
      : program_(program),
        temporaries_(placement.bytes, std::byte{0xFF}),
        frame_(program.buffers.size()),
        evaluator_(program, frame_, cache) {
    for (const Program::Output& output : program.outputs)
      outputs_.emplace(output.name, output.type);
    for (const BufferId id : program.buffers.ids()) {
      const Buffer& buffer = program.buffers[id];
      std::optional<Tensor> held = buffer.contents;
      if (buffer.kind == Buffer::Kind::kInput) held = inputs[buffer.index];
      if (buffer.kind == Buffer::Kind::kOutput)
        held = outputs_.at(program.outputs[buffer.index].name);
      if (!buffer.weight_name.empty()) held = weights.contents(buffer.weight_name);
      if (buffer.kind == Buffer::Kind::kCache) continue;
      frame_.set(id, held ? held_.emplace_back(*held).mutable_span<std::byte>().data()
                          : temporaries_.data() + placement.offsets[id]);
    }
  }

  void run(const Task& task) const {
    const Operator& op = program_.operators[task.op];
    const Tile tile = part_of(op.whole, task.box);
    if (const auto* fresh = std::get_if<Append>(&tile.work))
      return evaluator_.append({fresh->key, {}}, {fresh->value, {}}, tile.out);
    const Tensor result =
        in_context([&] { return to_string(op.origin); }, [&] { return evaluator_.compute(tile); });
    frame_.write(tile.out, program_.dtype(tile.out), result);
  }

  NamedTensors outputs() && { return std::move(outputs_); }

 private:
  const Program& program_;
  std::vector<std::byte> temporaries_;
  NamedTensors outputs_;
  std::vector<Tensor> held_;
  Frame frame_;
  Evaluator evaluator_;
};

}  // namespace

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

Tensor read_heads(const Program& program, const Frame& frame, const View& x,
                  const std::vector<HeadStep>& steps) {
  return Evaluator(program, frame, nullptr).read_heads(x, steps, 0);
}

Tensor evaluate_on_host(const Program& program, const Frame& frame, const Tile& tile,
                        const Multiply& multiply) {
  return Evaluator(program, frame, nullptr, multiply).compute(tile);
}

NamedTensors run_on_host(const Program& program, const Placement& placement,
                         const Schedule& schedule, const WeightSource& weights,
                         std::span<const Tensor> inputs, std::uint64_t seed, HostCache* cache) {
  const std::vector<Schedule::Step>& steps = schedule.steps;
  std::vector<std::vector<std::size_t>> consumers(steps.size());
  std::vector<std::size_t> pending(steps.size());
  std::vector<std::size_t> ready;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const std::size_t producer : steps[step].producers) consumers[producer].push_back(step);
    pending[step] = steps[step].producers.size();
    if (pending[step] == 0) ready.push_back(step);
  }

  HostExecutor executor(program, placement, weights, inputs, cache);
  Rng rng(seed);
  while (!ready.empty()) {
    std::swap(ready[rng.integer(0, std::ssize(ready) - 1)], ready.back());
    const std::size_t step = ready.back();
    ready.pop_back();
    if (steps[step].task) executor.run(program.tasks[*steps[step].task]);
    for (const std::size_t consumer : consumers[step]) {
      if (--pending[consumer] == 0) ready.push_back(consumer);
    }
  }
  return std::move(executor).outputs();
}

}  // namespace tw::tiled
