#include "tiled/host_executor.h"

#include "reference/interpreter.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/random.h"
#include "tiled/frame.h"

namespace tw::tiled {
namespace {

class HostExecutor {
 public:
  HostExecutor(const Program& program, const Placement& placement, const WeightSource& weights,
               std::span<const Tensor> inputs)
      : program_(program),
        temporaries_(placement.bytes, std::byte{0xFF}),
        frame_(program.buffers.size()) {
    for (const Program::Output& output : program.outputs)
      outputs_.emplace(output.name, output.type);
    for (const BufferId id : program.buffers.ids()) {
      const Buffer& buffer = program.buffers[id];
      std::optional<Tensor> held = buffer.contents;
      if (buffer.kind == Buffer::Kind::kInput) held = inputs[buffer.index];
      if (buffer.kind == Buffer::Kind::kOutput)
        held = outputs_.at(program.outputs[buffer.index].name);
      if (!buffer.weight_name.empty()) held = weights.contents(buffer.weight_name);
      frame_.set(id, held ? held_.emplace_back(*held).mutable_span<std::byte>().data()
                          : temporaries_.data() + placement.offsets[id]);
    }
  }

  void run(const Task& task) const {
    const Operator& op = program_.operators[task.op];
    const Tile tile = part_of(op.whole, task.box);
    const Tensor result =
        in_context([&] { return to_string(op.origin); }, [&] { return compute(tile); });
    frame_.write(tile.out, program_.dtype(tile.out), result);
  }

  NamedTensors outputs() && { return std::move(outputs_); }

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

  Tensor multiply(const Product& op, const Shape& shape) const {
    const View right = match(
        op.right, [](const View& view) { return view; },
        [&](const Product::Columns& columns) {
          const View& matrix = program_.weights[columns.weight].matrix;
          return matrix.within({{0, matrix.extent(0)}, {columns.first, shape.back()}});
        });
    const std::array operands{read(op.left), read(right).cast(DType::kF32)};
    return apply(op.epilogue, reference::evaluate(graph::MatMul{}, operands), shape);
  }

  Tensor attend(const Attention& op) const {
    std::vector<Tensor> operands{read(op.query), read(op.key.transposed()), read(op.value)};
    operands.push_back(op.mask ? read(*op.mask) : Tensor());
    if (op.keep) operands.push_back(read(*op.keep).cast(DType::kBool));
    return reference::evaluate(op.form, operands);
  }

  Tensor compute(const Tile& tile) const {
    const Shape& shape = tile.out.shape();
    return match(
        tile.work, [&](const Product& op) { return multiply(op, shape); },
        [&](const Attention& op) { return attend(op); },
        [&](const Norm& op) {
          return evaluate(op.form, {op.x, op.gain, op.bias});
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

  const Program& program_;
  std::vector<std::byte> temporaries_;
  NamedTensors outputs_;
  std::vector<Tensor> held_;
  Frame frame_;
};

}  // namespace

NamedTensors run_on_host(const Program& program, const Placement& placement,
                         const Schedule& schedule, const WeightSource& weights,
                         std::span<const Tensor> inputs, std::uint64_t seed) {
  const std::vector<Schedule::Step>& steps = schedule.steps;
  std::vector<std::vector<std::size_t>> consumers(steps.size());
  std::vector<std::size_t> pending(steps.size());
  std::vector<std::size_t> ready;
  for (std::size_t step = 0; step < steps.size(); ++step) {
    for (const std::size_t producer : steps[step].producers) consumers[producer].push_back(step);
    pending[step] = steps[step].producers.size();
    if (pending[step] == 0) ready.push_back(step);
  }

  HostExecutor executor(program, placement, weights, inputs);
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
