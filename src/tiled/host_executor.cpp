#include "tiled/host_executor.h"

#include <limits>

#include "graph/indexing.h"
#include "reference/interpreter.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/random.h"
#include "tiled/host_experts.h"
#include "tiled/host_pages.h"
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

class Evaluator {
 public:
  Evaluator(const Program& program, const Frame& frame, HostCache* cache, Multiply multiply = {})
      : program_(program), frame_(frame), cache_(cache), multiply_(std::move(multiply)) {}

  void append(const Append& op, const View& cache) const {
    append_on_host(program_, {read(op.key), read(op.value)}, cache, *cache_);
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
        [&](const LinearAttention& op) { return attend_linearly_on_host(op, reader(), *cache_); },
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
        [&](const PagedAttention& op) {
          return attend_to_pages(program_, op, shape, reader(), *cache_);
        },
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
  ReadView reader() const {
    return [this](const View& view) { return read(view); };
  }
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
