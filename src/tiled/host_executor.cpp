#include "tiled/host_executor.h"

#include <limits>

#include "reference/interpreter.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/random.h"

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

class Evaluator {
 public:
  Evaluator(const Program& program, const Frame& frame, HostCache* cache, Multiply multiply = {})
      : program_(program), frame_(frame), cache_(cache), multiply_(std::move(multiply)) {}

  void append(const Append& op, const View& cache) const {
    for (std::int64_t head = 0; head < cache.extent(0); ++head) {
      for (std::int64_t row = 0; row < op.key.extent(1); ++row) {
        const HostCache::Key at = key_in(cache, head, cache_->places[row]);
        cache_->keys[at] = read(op.key.within({{head, 1}, {row, 1}}).transposed());
        cache_->values[at] = read(op.value.within({{head, 1}, {row, 1}}));
      }
    }
  }

  Tensor compute(const Tile& tile) const {
    const Shape& shape = tile.out.shape();
    return match(
        tile.work, [&](const Product& op) { return multiply(op, shape); },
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
          return evaluate(op.form, {op.data, op.indices});
        },
        [&](const Interpret& op) { return evaluate(op.op, op.operands); });
  }

 private:
  Tensor read(const View& view) const { return frame_.read(view, program_.dtype(view)); }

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
  Tensor windows_of(const Product& op, std::int64_t rows, double fill) const {
    const Windows& windows = op.windows.value();
    Shape pixels;
    for (std::int64_t i = 0; i < rows * windows.taps(); ++i)
      pixels.push_back(
          windows.pixel_of(i / windows.taps(), i % windows.taps()).value_or(op.left.extent(0)));
    const Tensor padding = Tensor::filled({DType::kF32, {1, op.left.extent(1)}}, fill);
    return reference::evaluate(graph::Gather{graph::Gather::Form::kSlices, 0},
                               {{reference::evaluate(graph::Concat{0}, {{read(op.left), padding}}),
                                 Tensor::from({DType::kI64, {rows, windows.taps()}}, pixels)}});
  }

  Tensor by_channel(const Product& op, const Shape& shape) const {
    const auto& [reduction, weights] = std::get<Product::ByChannel>(op.right);
    Tensor terms = windows_of(
        op, shape[0], reduction == Reduction::kMax ? -std::numeric_limits<double>::infinity() : 0);
    if (weights)
      terms = reference::evaluate(graph::Pointwise{Function::kMul}, {{terms, read(*weights)}});
    terms = read_strided(terms, transposed(terms.shape(), {0, 2, 1}));
    return reference::evaluate(graph::Reduce{reduction}, {&terms, 1}).reshaped(shape);
  }

  Tensor multiply(const Product& op, const Shape& shape) const {
    if (std::holds_alternative<Product::ByChannel>(op.right))
      return apply(op.epilogue, by_channel(op, shape), shape);
    std::vector<Tensor> operands{
        op.norm ? evaluate(op.norm->form, {op.left, op.norm->gain, op.norm->bias}) : read(op.left)};
    if (op.windows) operands[0] = windows_of(op, shape[0], 0).reshaped({shape[0], op.inner()});
    graph::Op product = graph::MatMul{};
    if (const auto* columns = std::get_if<Product::Columns>(&op.right)) {
      if (multiply_)
        return apply(op.epilogue, multiply_(operands[0], *columns, shape.back()), shape);
      const auto& [parts, quantized] = program_.weights[columns->weight];
      const Range own{columns->first, shape.back()};
      if (quantized) product = *quantized;
      if (op.rounding) {
        product = graph::IntegerMatMul{DType::kF32};
        for (const View& view : *op.rounding) operands.push_back(read(view).reshaped({}));
      }
      for (const View& part : parts) {
        Box box;
        for (int axis = 0; axis < part.rank() - 1 && !quantized; ++axis)
          box.push_back({0, part.extent(axis)});
        box.push_back(own);
        Tensor x = read(part.within(box));
        if (op.windows) x = x.reshaped({op.inner(), own.count});
        operands.push_back(is_float(x.dtype()) ? x.cast(DType::kF32) : x);
      }
    } else {
      operands.push_back(read(std::get<View>(op.right)));
    }
    return apply(op.epilogue, reference::evaluate(product, operands), shape);
  }

  HostCache::Key key_in(const View& cache, std::int64_t head, const Place& place) const {
    return {program_.buffers[cache.buffer].index, cache.layout.offset + head, place.sequence,
            place.position};
  }

  Tensor attend_to_pages(const PagedAttention& op, const Shape& shape) const {
    const auto firsts = op.first_keys ? read(*op.first_keys).to<std::int64_t>()
                                      : std::vector<std::int64_t>(cache_->places.size());
    std::vector<Tensor> results;
    for (std::int64_t i = 0; i < shape[0] * shape[1]; ++i) {
      const std::int64_t head = i / shape[1];
      const std::int64_t row = i % shape[1];
      const Place own = cache_->places[op.first_row + row];
      std::vector<Tensor> keys;
      std::vector<Tensor> values;
      for (Place at{own.sequence, firsts[op.first_row + row]}; at.position <= own.position;
           ++at.position) {
        keys.push_back(cache_->keys.at(key_in(op.cache, head, at)));
        values.push_back(cache_->values.at(key_in(op.cache, head, at)));
      }
      const std::array operands{read(op.query.within({{head, 1}, {row, 1}})),
                                reference::evaluate(graph::Concat{2}, keys),
                                reference::evaluate(graph::Concat{1}, values)};
      results.push_back(reference::evaluate(
          graph::Attention{.scale = op.form.scale, .soft_cap = op.form.soft_cap}, operands));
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
      return evaluator_.append(*fresh, tile.out);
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
